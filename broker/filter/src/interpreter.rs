//! Running a checked filter on one message, within a budget.

use std::borrow::Cow;
use std::io;

use retrorocket_message::compression;
use retrorocket_message::record::{Record, sys_flag};

use crate::tree::{Expression, Function, Statement};
use crate::types::exception_lineage;
use crate::value::{Value, null_pointer, thrown};
use crate::{Budget, Fault};

/// Of statements, expressions and calls together. It bounds the native stack.
const MAX_DEPTH: u32 = 300;

pub(crate) struct Machine<'a> {
    functions: &'a [Function],
    pub(crate) record: &'a Record<'a>,
    pub(crate) group: &'a str,
    budget: &'a mut Budget,
    body: Option<Cow<'a, [u8]>>,
    /// It stands still while a field's value is worked out.
    pub(crate) clock: Option<i64>,
    depth: u32,
}

enum Flow {
    Next,
    Break,
    Return(Value),
}

impl<'a> Machine<'a> {
    pub(crate) fn run(
        functions: &'a [Function],
        record: &'a Record<'a>,
        group: &'a str,
        budget: &'a mut Budget,
    ) -> Result<bool, Fault> {
        let mut machine = Self {
            functions,
            record,
            group,
            budget,
            body: None,
            clock: None,
            depth: 0,
        };
        match machine.call(0, vec![Value::Opaque; 2])? {
            Value::Boolean(verdict) => Ok(verdict),
            _ => Err(Fault::Impossible("match ended without a result".into())),
        }
    }

    pub(crate) fn spend_bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.budget.bytes = self
            .budget
            .bytes
            .checked_sub(bytes)
            .ok_or(Fault::Exceeded("text"))?;
        Ok(())
    }

    /// Inflated on first use.
    pub(crate) fn body(&mut self) -> Result<&[u8], Fault> {
        if self.body.is_none() && self.record.sys_flag() & sys_flag::COMPRESSED != 0 {
            let mut inflated = Capped(Vec::new(), self.budget.bytes);
            compression::inflate(self.record.sys_flag(), self.record.body, &mut inflated).map_err(
                |error| match error.kind() {
                    io::ErrorKind::WriteZero => Fault::Exceeded("text"),
                    _ => Fault::Impossible(format!("the body cannot be inflated: {error}")),
                },
            )?;
            self.spend_bytes(inflated.0.len())?;
            self.body = Some(inflated.0.into());
        }
        Ok(self.body.as_deref().unwrap_or(self.record.body))
    }

    fn call(&mut self, function: usize, mut locals: Vec<Value>) -> Result<Value, Fault> {
        let Function { slots, body, clock } = &self.functions[function];
        locals.resize(*slots, Value::Null);
        self.spend_bytes(size_of_val(&*locals))?;
        let outer_clock = self.clock;
        self.clock = clock.or(outer_clock);
        let flow = self.execute(body, &mut locals);
        self.clock = outer_clock;
        Ok(if let Flow::Return(value) = flow? {
            value
        } else {
            Value::Null
        })
    }

    fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.budget.steps = self
            .budget
            .steps
            .checked_sub(1)
            .ok_or(Fault::Exceeded("steps"))?;
        if self.depth >= MAX_DEPTH {
            return Err(Fault::Exceeded("nested calls"));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn execute(&mut self, statement: &Statement, locals: &mut [Value]) -> Result<Flow, Fault> {
        self.step(|this| match statement {
            Statement::Evaluate(expression) => {
                this.evaluate(expression, locals).map(|_| Flow::Next)
            }
            Statement::Block(body) => this.execute_all(body, locals),
            Statement::If(condition, branches) => {
                let holds = this.evaluate(condition, locals)?.is_true();
                this.execute(&branches[usize::from(!holds)], locals)
            }
            Statement::Switch {
                subject,
                labels,
                default,
                body,
            } => {
                let start = this.select(subject, labels, locals)?.unwrap_or(*default);
                this.execute_all(&body[start..], locals).map(|flow| {
                    if let Flow::Break = flow {
                        Flow::Next
                    } else {
                        flow
                    }
                })
            }
            Statement::Break => Ok(Flow::Break),
            Statement::Return(value) => this.evaluate(value, locals).map(Flow::Return),
            Statement::Throw(class, arguments) => {
                let text = this
                    .evaluate_all(arguments, locals)?
                    .first()
                    .map(Value::to_text)
                    .unwrap_or_default();
                Err(thrown(
                    class,
                    String::from_utf16_lossy(&text[..text.len().min(1000)]),
                ))
            }
            Statement::Try {
                body,
                catches,
                finally,
            } => this.attempt(body, catches, finally, locals),
        })
    }

    fn execute_all(&mut self, body: &[Statement], locals: &mut [Value]) -> Result<Flow, Fault> {
        for statement in body {
            match self.execute(statement, locals)? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    fn select(
        &mut self,
        subject: &Expression,
        labels: &[(Expression, usize)],
        locals: &mut [Value],
    ) -> Result<Option<usize>, Fault> {
        let subject = Some(self.evaluate(subject, locals)?)
            .filter(|value| !value.is_null())
            .ok_or_else(null_pointer)?;
        for (label, start) in labels {
            let label = self.evaluate(label, locals)?;
            self.spend_bytes(size_of_val(label.text_or_empty()))?;
            if label.equals(&subject) {
                return Ok(Some(*start));
            }
        }
        Ok(None)
    }

    fn attempt(
        &mut self,
        body: &Statement,
        catches: &[(Vec<&'static str>, Statement)],
        finally: &Statement,
        locals: &mut [Value],
    ) -> Result<Flow, Fault> {
        let mut result = self.execute(body, locals);
        if let Err(Fault::Thrown { class, .. }) = result {
            self.spend_bytes(size_of_val(catches))?;
            let lineage: Vec<_> = exception_lineage(class).collect();
            if let Some((_, handler)) = catches
                .iter()
                .find(|it| it.0.iter().any(|class| lineage.contains(class)))
            {
                result = self.execute(handler, locals);
            }
        }
        if let Err(Fault::Exceeded(_) | Fault::Impossible(_)) = result {
            return result;
        }
        match self.execute(finally, locals)? {
            Flow::Next => result,
            flow => Ok(flow),
        }
    }

    fn evaluate(&mut self, expression: &Expression, locals: &mut [Value]) -> Result<Value, Fault> {
        self.step(|this| match expression {
            Expression::Constant(value) => Ok(value.clone()),
            Expression::Local(slot) => Ok(locals[*slot].clone()),
            Expression::Assign(slot, value) => this
                .evaluate(value, locals)
                .inspect(|it| locals[*slot] = it.clone()),
            Expression::Cast(to, value) => this.evaluate(value, locals)?.cast(*to),
            Expression::Binary(operator, sides) => operator.apply(
                &this.evaluate(&sides[0], locals)?,
                &this.evaluate(&sides[1], locals)?,
            ),
            Expression::Conditional(parts) => {
                let holds = this.evaluate(&parts[0], locals)?.is_true();
                this.evaluate(&parts[if holds { 1 } else { 2 }], locals)
            }
            Expression::Native(native, arguments) => {
                let arguments = this.evaluate_all(arguments, locals)?;
                // No library method makes much more text than it is given, unless it pays for that itself.
                this.spend_bytes(
                    arguments
                        .iter()
                        .map(|argument| size_of_val(argument.text_or_empty()))
                        .sum(),
                )?;
                native(this, &arguments)
            }
            Expression::Call(function, arguments) => this
                .evaluate_all(arguments, locals)
                .and_then(|arguments| this.call(*function, arguments)),
        })
    }

    fn evaluate_all(
        &mut self,
        expressions: &[Expression],
        locals: &mut [Value],
    ) -> Result<Vec<Value>, Fault> {
        expressions
            .iter()
            .map(|expression| self.evaluate(expression, locals))
            .collect()
    }
}

/// Takes no more than this many bytes.
struct Capped(Vec<u8>, usize);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .write(&bytes[..bytes.len().min(self.1 - self.0.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
