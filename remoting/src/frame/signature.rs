//! Apache's signature of a request: an HMAC-SHA1 of the fields' values, in the order of their names,
//! and of the body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::Mac;
use retrorocket_service::credentials::{Credentials, Signer};
use smallvec::SmallVec;

use super::{FieldWriter, Frame};
use crate::typed::Encode;

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Java clients up to 4.9.3 send the first of these without signing it, and Go the second.
const SOMETIMES_UNSIGNED: [&str; 2] = ["_UNIQUE_KEY_QUERY", "SecurityToken"];
/// It holds the place of a signature, and is as long as one.
const BLANK: [u8; 28] = [b'='; 28];

impl<'a> Frame<'a> {
    /// The account that the request names. The C++ client names an empty one by default.
    #[inline]
    pub fn access_key(&self) -> Option<Cow<'a, str>> {
        let key = self.field(ACCESS_KEY)?.to_str();
        (!key.is_empty()).then_some(key)
    }

    /// `scratch` is only a buffer.
    pub fn is_signed_by(&self, credentials: &Credentials, scratch: &mut Vec<u8>) -> bool {
        let mut given = [0; BLANK.len()];
        let decode = |text: &[u8]| BASE64_STANDARD.decode_slice(text, &mut given).ok();
        let signature = self.field(SIGNATURE).map(|text| text.to_bytes());
        let Some(length) = signature.as_deref().and_then(decode) else {
            return false;
        };
        let mut matches = |left_out: Option<&str>| {
            let signer = self.digest(credentials, left_out, scratch);
            signer.verify_slice(&given[..length]).is_ok()
        };
        matches(None)
            || SOMETIMES_UNSIGNED
                .into_iter()
                .any(|name| self.field(name).is_some() && matches(Some(name)))
    }

    fn digest(
        &self,
        credentials: &Credentials,
        left_out: Option<&str>,
        values: &mut Vec<u8>,
    ) -> Signer {
        let left_out = left_out.map(str::as_bytes);
        let signed = self
            .fields
            .iter()
            .filter(|(name, _)| *name != SIGNATURE.as_bytes() && Some(*name) != left_out);
        let mut signed: SmallVec<[_; 24]> = signed.collect();
        // Most names differ in their first byte, which saves a call to compare the rest.
        signed.sort_by_key(|(name, _)| (name.first().copied(), *name));
        values.clear();
        for (_, value) in signed {
            value.append_to(values);
        }
        let signer = credentials.signer().chain_update(&*values);
        signer.chain_update(self.body)
    }
}

/// A request with an account's key, and a place for the signature as its first field.
pub(super) struct ToBeSigned<'a> {
    pub(super) request: &'a dyn Encode,
    pub(super) credentials: &'a Credentials,
}

impl Encode for ToBeSigned<'_> {
    fn write_fields(&self, fields: &mut FieldWriter<'_>) {
        fields.plain(SIGNATURE, &BLANK);
        fields.text(ACCESS_KEY, self.credentials.access_key.as_bytes());
        self.request.write_fields(fields);
    }

    fn write_body(&self, out: &mut Vec<u8>) {
        self.request.write_body(out);
    }
}

impl ToBeSigned<'_> {
    /// Fills in the signature of the frame that was written from this. It is taken from the frame
    /// as a server reads it, so the two cannot disagree.
    pub(super) fn sign(&self, written: &mut [u8]) {
        // A header of over 16 MiB cannot be read, and the server refuses it in any case.
        let Ok(frame) = Frame::parse(written) else {
            return;
        };
        let signer = frame.digest(self.credentials, None, &mut Vec::new());
        drop(frame);
        let signature = BASE64_STANDARD.encode(signer.finalize().into_bytes());
        let at = memchr::memmem::find(written, &BLANK).expect("the blank has been written");
        written[at..at + BLANK.len()].copy_from_slice(signature.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_service::credentials::Secret;

    use super::*;
    use crate::frame::write_signed_request;
    use crate::requests::GetRuntimeInfo;

    /// These signatures are those of Apache's 4.9.7 and 5.5.0 clients.
    const OF_NOTHING: &str = "IUc8rrO/0gDch8CjObLQsW2rsiA=";
    const OF_A_SEND: &str = "A2m0t7WpJkn2rXIl+tXXZ5U6psk=";
    const WITH_A_TOKEN: &str = "VU9O1AtdUSuQwzHNN8nqsQ+PGI4=";

    fn credentials() -> Credentials {
        Credentials::new("RocketMQ", Secret::new("12345678"))
    }

    fn is_accepted(signature: &str, more_fields: &str, body: &str) -> bool {
        let header = format!(
            r#"{{"code":310,"extFields":{{"a":"pg","b":"Orders","e":3,"i":"TAGS\u0001中\u0002",
            "_x":"7","Z":"z",{more_fields}"AccessKey":"RocketMQ","Signature":"{signature}"}}}}"#
        );
        let lengths = [0, header.len() as u32].map(u32::to_be_bytes).concat();
        let bytes = [&lengths, header.as_bytes(), body.as_bytes()].concat();
        let frame = Frame::parse(&bytes).unwrap();
        frame.is_signed_by(&credentials(), &mut Vec::new())
    }

    #[test]
    fn we_sign_as_apache_does() {
        let mut bytes = Vec::new();
        write_signed_request(&mut bytes, 1, false, &GetRuntimeInfo {}, &credentials());
        let frame = Frame::parse(&bytes).unwrap();
        assert_eq!(frame.field(SIGNATURE).unwrap().to_str(), OF_NOTHING);
    }

    #[test]
    fn a_signature_covers_the_fields_and_the_body() {
        assert!(is_accepted(OF_A_SEND, "", "hello"));
        assert!(!is_accepted(OF_A_SEND, "", "hullo"));
        assert!(!is_accepted(OF_A_SEND, r#""b":"Other","#, "hello"));
        assert!(!is_accepted("", "", "hello"));
    }

    #[test]
    fn a_token_may_be_signed_or_not() {
        let token = r#""SecurityToken":"tok","#;
        assert!(is_accepted(WITH_A_TOKEN, token, "hello"));
        assert!(is_accepted(OF_A_SEND, token, "hello"));
    }
}
