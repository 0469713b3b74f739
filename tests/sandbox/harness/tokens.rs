//! Tokens with other dates, since an API server issues none that lasts under ten minutes.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::Sandbox;

impl Sandbox {
    /// Signs a token anew with its cluster's key. It starts and ends this many seconds from now.
    pub fn redate(&self, cluster: &str, token: &str, [start, end]: [i64; 2]) -> String {
        let parts = Vec::from_iter(token.split('.'));
        let mut claims: Value =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
        for (claim, offset) in [("iat", start), ("nbf", start), ("exp", end)] {
            claims[claim] = json!(jiff::Timestamp::now().as_second() + offset);
        }
        let signed = format!(
            "{}.{}",
            parts[0],
            URL_SAFE_NO_PAD.encode(claims.to_string())
        );

        let path = self.dir().join("state").join(cluster).join("accounts.key");
        let key = rcgen::KeyPair::from_pem(&std::fs::read_to_string(path).unwrap()).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der());
        let signature = key.unwrap().sign(&SystemRandom::new(), signed.as_bytes());
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.unwrap()))
    }
}
