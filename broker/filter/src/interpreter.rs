//! Running a checked filter on one message, within a budget.

use crate::environment::{Environment, Native};
use crate::error::{Fault, MAX_EXCEPTION_CHARS};
use crate::exceptions;
use crate::tree::{Catch, ENTRY_FUNCTION, Expression, Function, Statement, Switch, Try};
use crate::value::Value;

/// How deep statements, expressions and calls may nest together. This bounds the native stack.
const MAX_DEPTH: u32 = 300;
/// A character takes up to two UTF-16 code units.
const MAX_EXCEPTION_UNITS: usize = 2 * MAX_EXCEPTION_CHARS;

struct Interpreter<'a> {
    functions: &'a [Function],
    environment: Environment<'a>,
    depth: u32,
}

/// Where control goes after a statement.
enum Flow {
    Next,
    Break,
    Return(Value),
}

/// Calls the filter's `match` method.
pub(crate) fn run<'a>(
    functions: &'a [Function],
    environment: Environment<'a>,
) -> Result<bool, Fault> {
    let mut interpreter = Interpreter {
        functions,
        environment,
        depth: 0,
    };
    let message_and_context = vec![Value::Opaque; 2];
    match interpreter.call(ENTRY_FUNCTION, message_and_context)? {
        Value::Boolean(verdict) => Ok(verdict),
        _ => Err(Fault::Impossible("match ended without a result".into())),
    }
}

impl Interpreter<'_> {
    fn call(&mut self, index: usize, arguments: Vec<Value>) -> Result<Value, Fault> {
        let function = &self.functions[index];
        let mut locals = arguments;
        locals.resize(function.slot_count, Value::Null);
        self.spend_bytes(size_of_val(locals.as_slice()))?;

        let callers_clock = self.environment.frozen_clock_millis;
        self.environment.frozen_clock_millis = function.frozen_clock_millis.or(callers_clock);
        let flow = self.execute(&function.body, &mut locals);
        self.environment.frozen_clock_millis = callers_clock;

        match flow? {
            Flow::Return(value) => Ok(value),
            Flow::Next | Flow::Break => Ok(Value::Null),
        }
    }

    fn call_native(&mut self, native: Native, arguments: &[Value]) -> Result<Value, Fault> {
        // Charging for the arguments covers the result too. A library method that can make much
        // more text than it is given charges for that itself.
        self.spend_bytes(arguments.iter().map(Value::text_bytes).sum())?;
        native(&mut self.environment, arguments)
    }

    fn spend_bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.environment.budget.spend_bytes(bytes)
    }

    /// Charges one step, and does `work` one level deeper.
    fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.environment.budget.spend_step()?;
        if self.depth >= MAX_DEPTH {
            return Err(Fault::TOO_DEEP);
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn execute(&mut self, statement: &Statement, locals: &mut [Value]) -> Result<Flow, Fault> {
        self.step(|this| match statement {
            Statement::Evaluate(expression) => {
                this.evaluate(expression, locals)?;
                Ok(Flow::Next)
            }
            Statement::Block(body) => this.execute_all(body, locals),
            Statement::If {
                condition,
                then,
                otherwise,
            } => {
                let holds = this.evaluate(condition, locals)?.is_true();
                this.execute(if holds { then } else { otherwise }, locals)
            }
            Statement::Switch(switch) => this.execute_switch(switch, locals),
            Statement::Break => Ok(Flow::Break),
            Statement::Return(value) => this.evaluate(value, locals).map(Flow::Return),
            Statement::Throw { class, arguments } => {
                let arguments = this.evaluate_all(arguments, locals)?;
                Err(new_exception(class, &arguments))
            }
            Statement::Try(statement) => this.execute_try(statement, locals),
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

    fn execute_switch(&mut self, switch: &Switch, locals: &mut [Value]) -> Result<Flow, Fault> {
        let start = self.find_start(switch, locals)?;
        match self.execute_all(&switch.body[start..], locals)? {
            Flow::Break => Ok(Flow::Next),
            flow => Ok(flow),
        }
    }

    /// The index in a switch's body of the first statement to execute.
    fn find_start(&mut self, switch: &Switch, locals: &mut [Value]) -> Result<usize, Fault> {
        let subject = self.evaluate(&switch.subject, locals)?;
        if subject.is_null() {
            return Err(Fault::null_pointer());
        }
        for case in &switch.cases {
            let label = self.evaluate(&case.label, locals)?;
            self.spend_bytes(label.text_bytes())?;
            if label.equals(&subject) {
                return Ok(case.start);
            }
        }
        Ok(switch.default_start)
    }

    fn execute_try(&mut self, statement: &Try, locals: &mut [Value]) -> Result<Flow, Fault> {
        let mut result = self.execute(&statement.body, locals);
        if let Err(Fault::Thrown { class, .. }) = result {
            // The search takes no steps, so a long list of clauses is charged by its size.
            self.spend_bytes(size_of_val(statement.catches.as_slice()))?;
            if let Some(catch) = find_catch(&statement.catches, class) {
                result = self.execute(&catch.handler, locals);
            }
        }
        // A `finally` that returns could otherwise hide a limit.
        if let Err(Fault::Exceeded(_) | Fault::Impossible(_)) = result {
            return result;
        }
        match self.execute(&statement.finally, locals)? {
            Flow::Next => result,
            flow => Ok(flow),
        }
    }

    fn evaluate(&mut self, expression: &Expression, locals: &mut [Value]) -> Result<Value, Fault> {
        self.step(|this| match expression {
            Expression::Constant(value) => Ok(value.clone()),
            Expression::Local { slot } => Ok(locals[*slot].clone()),
            Expression::Assign { slot, value } => {
                let value = this.evaluate(value, locals)?;
                locals[*slot] = value.clone();
                Ok(value)
            }
            Expression::Cast { target, operand } => this.evaluate(operand, locals)?.cast(*target),
            Expression::Binary {
                operator,
                left,
                right,
            } => {
                let left = this.evaluate(left, locals)?;
                let right = this.evaluate(right, locals)?;
                operator.apply(&left, &right)
            }
            Expression::Conditional {
                condition,
                then,
                otherwise,
            } => {
                let holds = this.evaluate(condition, locals)?.is_true();
                this.evaluate(if holds { then } else { otherwise }, locals)
            }
            Expression::CallNative { native, arguments } => {
                let arguments = this.evaluate_all(arguments, locals)?;
                this.call_native(*native, &arguments)
            }
            Expression::Call {
                function,
                arguments,
            } => {
                let arguments = this.evaluate_all(arguments, locals)?;
                this.call(*function, arguments)
            }
        })
    }

    fn evaluate_all(
        &mut self,
        expressions: &[Expression],
        locals: &mut [Value],
    ) -> Result<Vec<Value>, Fault> {
        let mut values = Vec::new();
        for expression in expressions {
            values.push(self.evaluate(expression, locals)?);
        }
        Ok(values)
    }
}

/// The first argument of an exception's constructor is its text.
fn new_exception(class: &'static str, arguments: &[Value]) -> Fault {
    match arguments.first() {
        Some(text) => Fault::thrown(class, text.excerpt(MAX_EXCEPTION_UNITS)),
        None => Fault::thrown(class, ""),
    }
}

/// The first clause that names the thrown class or one of its superclasses.
fn find_catch<'a>(catches: &'a [Catch], thrown_class: &str) -> Option<&'a Catch> {
    let matching = exceptions::class_and_superclasses(thrown_class);
    catches
        .iter()
        .find(|catch| catch.classes.iter().any(|class| matching.contains(class)))
}
