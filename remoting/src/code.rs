//! Response codes, and the refusal that carries one.

pub const SUCCESS: i32 = 0;
pub const SYSTEM_ERROR: i32 = 1;
pub const SYSTEM_BUSY: i32 = 2;
pub const NOT_SUPPORTED: i32 = 3;
pub const FLUSH_DISK_TIMEOUT: i32 = 10;
pub const SLAVE_NOT_AVAILABLE: i32 = 11;
pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
pub const MESSAGE_ILLEGAL: i32 = 13;
pub const SERVICE_NOT_AVAILABLE: i32 = 14;
pub const NO_PERMISSION: i32 = 16;
pub const TOPIC_NOT_EXIST: i32 = 17;
pub const PULL_NOT_FOUND: i32 = 19;
pub const PULL_RETRY_IMMEDIATELY: i32 = 20;
pub const PULL_OFFSET_MOVED: i32 = 21;
pub const QUERY_NOT_FOUND: i32 = 22;
pub const SUBSCRIPTION_PARSE_FAILED: i32 = 23;
pub const SUBSCRIPTION_NOT_EXIST: i32 = 24;
pub const SUBSCRIPTION_NOT_LATEST: i32 = 25;
pub const GROUP_NOT_EXIST: i32 = 26;
pub const FILTER_DATA_NOT_EXIST: i32 = 27;
pub const FILTER_DATA_NOT_LATEST: i32 = 28;
pub const CONSUMER_NOT_ONLINE: i32 = 206;
pub const CONSUMER_TIMEOUT: i32 = 207;
pub const NO_MESSAGE: i32 = 208;
pub const TOO_MANY_POPS: i32 = 209;
pub const POP_TIMEOUT: i32 = 210;
/// 4.x gave these three to accounts, and 5.x two of them to pops as well.
pub const PUT_ACCOUNT_FAILED: i32 = 209;
pub const DELETE_ACCOUNT_FAILED: i32 = 210;
pub const PUT_WHITE_LIST_FAILED: i32 = 211;
pub const ILLEGAL_OPERATION: i32 = 604;

const MAX_REMARK_BYTES: usize = 2048;

/// A response that reports a failure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("CODE: {code}  DESC: {remark}")]
pub struct Refusal {
    pub code: i32,
    pub remark: String,
}

impl Refusal {
    pub fn new(code: i32, remark: impl ToString) -> Self {
        let mut remark = remark.to_string();
        // Remarks quote the peer's text, which must not make a reply large.
        remark.truncate(remark.floor_char_boundary(MAX_REMARK_BYTES));
        Self { code, remark }
    }

    pub fn system(remark: impl ToString) -> Self {
        Self::new(SYSTEM_ERROR, remark)
    }

    pub fn unsupported(request_code: i32) -> Self {
        Self::new(
            NOT_SUPPORTED,
            format!(" request type {request_code} not supported"),
        )
    }

    /// Adds the pointer that the original appends to some remarks; users' scripts and searches
    /// match it.
    pub fn with_faq(mut self, page: u32) -> Self {
        self.remark += &format!(
            "\nSee https://github.com/alibaba/RocketMQ/issues/{page} for further details."
        );
        self
    }
}
