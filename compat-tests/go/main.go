// The conformance scenarios on the Go client: go-scenarios NAME_SERVER. Each uses the topic of its own name.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

var ctx = context.Background()

// Without a key the client signs nothing. It sends the token without signing that.
var account = primitive.Credentials{
	AccessKey:     os.Getenv("ROCKETMQ_ACCESS_KEY"),
	SecretKey:     os.Getenv("ROCKETMQ_SECRET_KEY"),
	SecurityToken: "token",
}

// An application whose topic and groups are named by this string.
type app string

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func (a app) message(body string) *primitive.Message {
	return primitive.NewMessage(string(a), []byte(body)).WithTag("标签")
}

func (a app) producerOptions() []producer.Option {
	return []producer.Option{producer.WithNameServer(os.Args[1:]), producer.WithGroupName(string(a)),
		producer.WithInstanceName("producer-" + string(a)), producer.WithCredentials(account)}
}

func (a app) producer(options ...producer.Option) rocketmq.Producer {
	started := must(rocketmq.NewProducer(append(a.producerOptions(), options...)...))
	check(started.Start())
	return started
}

func (a app) consumerOptions(instance string) []consumer.Option {
	return []consumer.Option{consumer.WithNameServer(os.Args[1:]), consumer.WithGroupName(string(a)),
		consumer.WithInstance(instance + string(a)), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithCredentials(account)}
}

// consume returns the first bodies that a push consumer accepts, in order. It refuses "poison" once.
func (a app) consume(count int, instance string, options ...consumer.Option) (bodies []string) {
	arrivals := make(chan string, 100)
	member := must(rocketmq.NewPushConsumer(append(a.consumerOptions(instance), options...)...))
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: "标签"}
	check(member.Subscribe(string(a), selector, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, message := range batch {
			if string(message.Body) == "poison" && message.ReconsumeTimes == 0 {
				return consumer.ConsumeRetryLater, nil
			}
			arrivals <- string(message.Body)
		}
		return consumer.ConsumeSuccess, nil
	}))
	check(member.Start())
	for len(bodies) < count {
		bodies = append(bodies, <-arrivals)
	}
	return bodies
}

// first returns the first message that a push consumer with this selector gets.
func (a app) first(selector consumer.MessageSelector) *primitive.MessageExt {
	arrivals := make(chan *primitive.MessageExt, 100)
	member := must(rocketmq.NewPushConsumer(a.consumerOptions("consumer")...))
	check(member.Subscribe(string(a), selector, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		arrivals <- batch[0]
		return consumer.ConsumeSuccess, nil
	}))
	check(member.Start())
	return <-arrivals
}

func (a app) equal(actual []string, expected ...string) {
	if !slices.Equal(actual, expected) {
		panic(fmt.Sprintf("%s: expected %v but got %v", a, expected, actual))
	}
}

func (a app) expect(bodies ...string) {
	a.equal(slices.Sorted(slices.Values(a.consume(len(bodies), "consumer"))), bodies...)
}

type decider struct{}

func (decider) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return map[string]primitive.LocalTransactionState{"committed": primitive.CommitMessageState,
		"dropped": primitive.RollbackMessageState, "asked": primitive.UnknowState}[string(message.Body)]
}

func (decider) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

var scenarios = map[app]func(app){
	"sendModes": func(a app) {
		sender := a.producer()
		must(sender.SendSync(ctx, a.message("filtered").WithTag("other")))
		must(sender.SendSync(ctx, a.message("sync")))
		check(sender.SendAsync(ctx, func(_ context.Context, _ *primitive.SendResult, err error) { check(err) }, a.message("async")))
		check(sender.SendOneWay(ctx, a.message("oneway")))
		a.expect("async", "oneway", "sync")
	},
	"batch": func(a app) {
		must(a.producer().SendSync(ctx, a.message("one"), a.message("two")))
		a.expect("one", "two")
	},
	"pull": func(a app) {
		sent := must(a.producer().SendSync(ctx, a.message("pulled")))
		puller := must(rocketmq.NewPullConsumer(a.consumerOptions("puller")...))
		check(puller.Subscribe(string(a), consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}))
		check(puller.Start())
		a.equal([]string{string(must(puller.PullFrom(ctx, sent.MessageQueue, 0, 32)).GetMessageExts()[0].Body)}, "pulled")
	},
	"orderly": func(a app) {
		sender, steps := a.producer(producer.WithQueueSelector(producer.NewHashQueueSelector())), []string{"c", "a", "d", "b"}
		for _, step := range steps {
			must(sender.SendSync(ctx, a.message(step).WithShardingKey("order-1")))
		}
		a.equal(a.consume(len(steps), "consumer", consumer.WithConsumerOrder(true)), steps...)
	},
	"broadcast": func(a app) {
		must(a.producer().SendSync(ctx, a.message("news")))
		for _, instance := range []string{"first", "second"} {
			a.equal(a.consume(1, instance, consumer.WithConsumerModel(consumer.BroadCasting)), "news")
		}
	},
	"retry": func(a app) {
		must(a.producer().SendSync(ctx, a.message("poison")))
		a.expect("poison")
	},
	"delay": func(a app) {
		sender, started := a.producer(), time.Now()
		must(sender.SendSync(ctx, a.message("later").WithDelayTimeLevel(1)))
		a.expect("later")
		if time.Since(started) < 990*time.Millisecond {
			panic("it came early")
		}
	},
	"timer": func(a app) {
		timed, started := a.message("timed"), time.Now()
		timed.WithProperty("TIMER_DELAY_SEC", "1")
		must(a.producer().SendSync(ctx, timed))
		a.expect("timed")
		if time.Since(started) < time.Second {
			panic("it came early")
		}
	},
	"sql": func(a app) {
		sender := a.producer()
		for _, total := range []string{"9", "120"} {
			bill := a.message(total)
			bill.WithProperty("total", total)
			must(sender.SendSync(ctx, bill))
		}
		a.equal([]string{string(a.first(consumer.MessageSelector{Type: consumer.SQL92, Expression: "total > 100"}).Body)}, "120")
	},
	"request": func(a app) {
		requester := a.producer()
		go func() {
			question := a.first(consumer.MessageSelector{Type: consumer.TAG, Expression: "*"})
			// CreateReplyMessage drops the body that it is given.
			reply := must(consumer.CreateReplyMessage(question, nil))
			reply.Body = []byte("answer")
			must(requester.SendSync(ctx, reply))
		}()
		a.equal([]string{string(must(requester.Request(ctx, time.Minute, a.message("question"))).Body)}, "answer")
	},
	"trace": func(a app) {
		tracing := &primitive.TraceConfig{Credentials: account, Access: primitive.Local, NamesrvAddrs: os.Args[1:]}
		must(a.producer(producer.WithTrace(tracing)).SendSync(ctx, a.message("traced")))
		puller := must(rocketmq.NewPullConsumer(a.consumerOptions("puller")...))
		traces := &primitive.MessageQueue{Topic: "RMQ_SYS_TRACE_TOPIC", BrokerName: "broker-a"}
		check(puller.Subscribe(traces.Topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}))
		check(puller.Start())
		for len(must(puller.PullFrom(ctx, traces, 0, 1)).GetMessageExts()) == 0 {
			time.Sleep(50 * time.Millisecond)
		}
	},
	"transactions": func(a app) {
		sender := must(rocketmq.NewTransactionProducer(decider{}, a.producerOptions()...))
		check(sender.Start())
		for _, body := range []string{"dropped", "committed", "asked"} {
			must(sender.SendMessageInTransaction(ctx, a.message(body)))
		}
		a.expect("asked", "committed")
	},
}

func main() {
	rlog.SetLogLevel("error")
	time.AfterFunc(2*time.Minute, func() { panic("waited in vain") })
	var running sync.WaitGroup
	for name, scenario := range scenarios {
		running.Add(1)
		go func() {
			scenario(name)
			fmt.Println("PASS", name)
			running.Done()
		}()
	}
	running.Wait()
}
