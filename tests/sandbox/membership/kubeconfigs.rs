//! Each thing that can be wrong with a member is a condition that names it.

use super::*;

const CREDENTIAL: &str = "never-to-be-printed";

#[tokio::test]
async fn each_fault_of_a_kubeconfig_is_named_and_stalls_no_other_member() {
    let sandbox = Sandbox::exclusive().await;
    let hub = sandbox.cluster("hub").system();
    let folder = tempfile::tempdir().unwrap();
    let (marker, token_file) = (folder.path().join("ran"), folder.path().join("token"));
    std::fs::write(&token_file, CREDENTIAL).unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();

    let working = decoded(&hub.get("Secret", "eu-kubeconfig").await, "kubeconfig");
    let with = |pointer: &str, value: Value| {
        let mut file: Value = serde_saphyr::from_str(&working).unwrap();
        file["users"][0]["user"]["token"] = CREDENTIAL.into();
        *file.pointer_mut(pointer).unwrap() = value;
        file.to_string()
    };
    let user = |user| with("/users/0/user", user);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
    let silent_url = json!(format!("https://{}", silent.local_addr().unwrap()));
    let bad_key = json!({"client-certificate-data": "eA==", "client-key-data": CREDENTIAL});

    hub.apply(member_cluster("faulty", json!({}))).await;
    let missing = has_reason(&hub, "faulty", "KubeconfigMissing").await;
    assert_eq!(
        condition(&missing, "EstimatorReady")["reason"],
        "NoKubeconfig"
    );
    assert_eq!(estimator_objects(&hub, "faulty").await, [] as [Value; 0]);

    for (kubeconfig, reason, cause) in [
        (
            format!("token: {CREDENTIAL}\n\t- ["),
            "KubeconfigMalformed",
            "not YAML",
        ),
        (user(json!({"exec": exec})), "KubeconfigUnsafe", "exec"),
        (
            user(json!({"token": format!("{CREDENTIAL}\n")})),
            "KubeconfigMalformed",
            "token",
        ),
        (
            user(json!({"tokenFile": token_file})),
            "KubeconfigUnsafe",
            "tokenFile",
        ),
        (user(bad_key), "KubeconfigMalformed", "key"),
        (
            user(json!({"token": CREDENTIAL})),
            "MemberUnauthorized",
            "401",
        ),
        (
            with("/clusters/0/cluster/server", silent_url),
            "MemberUnreachable",
            "no answer",
        ),
        (working.clone(), "AlreadyJoined", "as eu"),
    ] {
        hub.apply(kubeconfig_secret("faulty-by-hand", &kubeconfig))
            .await;
        let member = has_reason(&hub, "faulty", reason).await;
        let ready = condition(&member, "Ready");
        assert_eq!(ready["status"], "False");
        assert!(text(&ready["message"]).contains(cause), "{ready}");
        assert!(!member.to_string().contains(CREDENTIAL));
        if reason == "AlreadyJoined" {
            assert_eq!(member["status"]["endpoints"], json!([]));
            eventually("the second estimator of eu to stop", async || {
                let deployment = hub.get("Deployment", "roadstead-estimator-faulty").await;
                ensure!(deployment["spec"]["replicas"] == 0);
                Ok(())
            })
            .await;
        }
    }

    hub.delete("Service", "roadstead-estimator-us").await;
    eventually("the repair", async || {
        hub.try_get("Service", "roadstead-estimator-us").await
    })
    .await;
    has_reason(&hub, "eu", "Connected").await;
    assert!(!marker.exists());
    for process in ["hub-0", "hub-1"] {
        assert!(!sandbox.log(process).contains(CREDENTIAL));
    }

    hub.delete("MemberCluster", "faulty").await;
    hub.gone("MemberCluster", "faulty").await;
    assert_eq!(estimator_objects(&hub, "faulty").await, [] as [Value; 0]);
    hub.delete("Secret", "faulty-by-hand").await;
}

#[tokio::test]
async fn an_agent_without_an_address_or_an_answer_is_named() {
    let sandbox = Sandbox::exclusive().await;
    let (hub, us) = (
        sandbox.cluster("hub").system(),
        sandbox.cluster("us").system(),
    );
    let ports = us.get("Service", "roadstead-agent").await["spec"]["ports"].clone();
    let mut renamed = ports.clone();
    renamed[0]["name"] = "other".into();
    us.patch(
        "Service",
        "roadstead-agent",
        json!({"spec": {"ports": renamed}}),
    )
    .await;
    let lost = has_reason(&hub, "us", "NoEndpoint").await;
    us.patch(
        "Service",
        "roadstead-agent",
        json!({"spec": {"ports": ports}}),
    )
    .await;
    assert_eq!(lost["status"]["endpoints"], json!([]));
    has_reason(&hub, "us", "Connected").await;

    sandbox.stop("us-agent-0").await;
    sandbox.stop("us-agent-1").await;
    let silent = has_reason(&hub, "us", "AgentUnreachable").await;
    let endpoint = text(&silent["status"]["endpoints"][0]);
    assert!(text(&condition(&silent, "Ready")["message"]).contains(endpoint));
}
