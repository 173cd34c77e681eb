// An application on Apache's gRPC SDK that a test steers: node sdk-driver.js ENDPOINTS.
// It takes the commands of SdkDriver.java, and prints the same events.
'use strict';

const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { ConsumeResult, FilterExpression, Producer, PushConsumer, SimpleConsumer } = require('rocketmq-client-nodejs');

// The SDK does not export these values of its enums.
const SQL = 2;
const COMMIT = 1;
const ROLLBACK = 2;

const { ROCKETMQ_ACCESS_KEY: accessKey, ROCKETMQ_SECRET_KEY: accessSecret } = process.env;
const configuration = {
  endpoints: process.argv[2],
  namespace: '',
  sessionCredentials: accessKey && { accessKey, accessSecret },
};
const producers = new Map();

function reportFailure(failure) {
  console.log(`FAILED cause=${String(failure).replace(/\s/g, '_')}`);
}

function report(group, message) {
  const body = message.body.toString().trim();
  console.log(`GOT group=${group} body=${body} size=${message.body.length} tag=${message.tag} keys=${message.keys} `
    + `properties=${[...message.properties.keys()].sort()} sequence=${message.properties.get('SequenceId')} `
    + `messageGroup=${message.messageGroup ?? ''} id=${message.messageId} attempt=${message.deliveryAttempt} at=${Date.now()}`);
  return body;
}

async function check(asked) {
  return asked.keys.includes('key-rollback') ? ROLLBACK : COMMIT;
}

async function producer(topic) {
  if (!producers.has(topic)) {
    const made = new Producer({ ...configuration, topic, checker: { check } });
    await made.startup();
    producers.set(topic, made);
  }
  return producers.get(topic);
}

function subscriptions(words) {
  const filter = words.sql ? new FilterExpression(words.sql, SQL) : new FilterExpression(words.tags ?? '*');
  return new Map([[words.topic, filter]]);
}

async function receiveForEver(consumer, group) {
  for (;;) {
    try {
      for (const message of await consumer.receive(16, 15000)) {
        if (report(group, message) === 'again' && message.deliveryAttempt === 1) {
          await consumer.changeInvisibleDuration(message, 1000);
        } else {
          await consumer.ack(message);
        }
      }
    } catch (failure) {
      reportFailure(failure);
      await sleep(200);
    }
  }
}

const commands = {
  async send(words) {
    const sender = await producer(words.topic);
    const transaction = words.transaction && sender.beginTransaction();
    const receipt = await sender.send({
      topic: words.topic,
      body: Buffer.from(words.body.padEnd(Number(words.size ?? 1))),
      tag: words.tag ?? 'A',
      keys: [`key-${words.body}`],
      properties: new Map([['SequenceId', words.sequence ?? '0']]),
      messageGroup: words.messageGroup,
      deliveryTimestamp: words.due && new Date(Number(words.due)),
    }, transaction);
    if (words.transaction === 'commit') {
      await transaction.commit();
    } else if (words.transaction === 'rollback') {
      await transaction.rollback();
    }
    console.log(`SENT body=${words.body} status=SEND_OK id=${receipt.messageId} handle=${receipt.recallHandle}`);
  },

  async recall(words) {
    await (await producer(words.topic)).recallMessage(words.topic, words.handle);
  },

  async push(words) {
    const consume = message => (report(words.group, message) === 'poison' ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS);
    await new PushConsumer({
      ...configuration, consumerGroup: words.group, subscriptions: subscriptions(words), messageListener: { consume },
    }).startup();
  },

  async receive(words) {
    const consumer = new SimpleConsumer({
      ...configuration, consumerGroup: words.group, subscriptions: subscriptions(words), awaitDuration: 5000,
    });
    await consumer.startup();
    receiveForEver(consumer, words.group);
  },
};

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, ...pairs] = line.split(' ');
    const words = Object.fromEntries(pairs.map(pair => pair.split(/=(.*)/)));
    await commands[command](words).catch(reportFailure);
    console.log('DONE');
  }
  process.exit(0);
}

main();
