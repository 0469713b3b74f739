//! A client of the allocation API, at a hub or an agent.

use std::fs;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
pub use roadstead_proto::v1;
use serde_json::Value;
use tonic::transport::{self, Channel, ClientTlsConfig};

use super::Manifest;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    namespace: String,
    ca: String,
    /// A certificate and its key.
    identity: Option<(String, String)>,
    token: Option<String>,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// A string, if the body is not JSON.
    pub body: Value,
}

impl Api {
    /// Calls as `matchmaker`, who may use every namespace.
    pub fn new(url: &str, namespace: &str, manifest: &Manifest) -> Self {
        let read = |path| fs::read_to_string(path).unwrap();
        let (ca, identity) = (
            read(&manifest.ca),
            Some((read(&manifest.cert), read(&manifest.key))),
        );
        let client = client(&ca, identity.as_ref());
        Self {
            url: url.to_owned(),
            namespace: namespace.to_owned(),
            ca,
            identity,
            token: None,
            client,
        }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            ..self.clone()
        }
    }

    pub fn anonymous(&self) -> Self {
        Self {
            client: client(&self.ca, None),
            identity: None,
            token: None,
            ..self.clone()
        }
    }

    /// Calls over REST in HTTP/1.1, where a client would choose HTTP/2.
    pub fn over_http1(&self) -> Self {
        let builder = builder(&self.ca, self.identity.as_ref());
        Self {
            client: builder.http1_only().build().unwrap(),
            ..self.clone()
        }
    }

    /// Calls over REST with a bearer token instead of a certificate.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.to_owned()),
            ..self.anonymous()
        }
    }

    pub async fn allocate(&self, request: Value) -> Reply {
        Reply::of(self.request(Method::POST, "/allocations").json(&request))
            .await
            .unwrap()
    }

    pub async fn get(&self, request_id: &str) -> Reply {
        Reply::of(self.request(Method::GET, &format!("/allocations/{request_id}")))
            .await
            .unwrap()
    }

    /// Commits the hold that `held` is the reply of.
    pub async fn commit(&self, held: &Value) -> Reply {
        let path = format!("/allocations/{}:commit", super::text(&held["requestId"]));
        let body =
            serde_json::json!({"cluster": held["cluster"], "gameServer": held["gameServer"]});
        Reply::of(self.request(Method::POST, &path).json(&body))
            .await
            .unwrap()
    }

    pub async fn release(&self, request_id: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, &format!("/allocations/{request_id}")))
            .await
            .unwrap()
    }

    /// Any request under `/v1/namespaces/NAMESPACE`. `Reply::of` sends it.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_at(method, &format!("/v1/namespaces/{}{path}", self.namespace))
    }

    /// A request for any path at all.
    pub fn request_at(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// A gRPC connection, for the clients in `v1`.
    pub async fn channel(&self) -> Channel {
        let mut tls =
            ClientTlsConfig::new().ca_certificate(transport::Certificate::from_pem(&self.ca));
        if let Some((cert, key)) = &self.identity {
            tls = tls.identity(transport::Identity::from_pem(cert, key));
        }
        let endpoint = Channel::from_shared(self.url.clone()).unwrap();
        endpoint.tls_config(tls).unwrap().connect().await.unwrap()
    }
}

fn client(ca: &str, identity: Option<&(String, String)>) -> reqwest::Client {
    builder(ca, identity).build().unwrap()
}

fn builder(ca: &str, identity: Option<&(String, String)>) -> reqwest::ClientBuilder {
    super::install_crypto();
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(120))
        .tls_certs_only([reqwest::Certificate::from_pem(ca.as_bytes()).unwrap()]);
    if let Some((cert, key)) = identity {
        builder = builder
            .identity(reqwest::Identity::from_pem(format!("{cert}\n{key}").as_bytes()).unwrap());
    }
    builder
}

impl Reply {
    /// An error means that no answer came.
    pub async fn of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let status = response.status().as_u16();
        let text = response.text().await?;
        Ok(Self {
            status,
            body: serde_json::from_str(&text).unwrap_or(Value::String(text)),
        })
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    /// An error's detail of one type, such as `ErrorInfo`, or null.
    pub fn detail(&self, kind: &str) -> &Value {
        let wanted = format!("type.googleapis.com/google.rpc.{kind}");
        let mut details = self.body["details"].as_array().into_iter().flatten();
        details
            .find(|detail| detail["@type"] == wanted)
            .unwrap_or(&Value::Null)
    }

    /// `ErrorInfo.reason`. Empty on success.
    pub fn reason(&self) -> &str {
        self.detail("ErrorInfo")["reason"]
            .as_str()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn refused(self, status: u16, reason: &str) -> Self {
        assert_eq!(
            (self.status, self.reason()),
            (status, reason),
            "{}",
            self.body
        );
        self
    }
}
