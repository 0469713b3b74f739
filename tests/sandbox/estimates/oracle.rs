//! The real API server and scheduler decide how many pods fit, and the estimate must have said so.

use super::random::Layout;
use super::*;

const MEMBER: &str = "us";
const SCHEDULER: &str = "us-scheduler";
/// Copies beyond the estimate, which must be refused or stay unbound.
const EXTRA: usize = 2;

/// `ORACLE_SEEDS` is a range, such as `0..50`.
fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("ORACLE_SEEDS").unwrap_or_else(|_| "0..6".into());
    let (first, end) = range.split_once("..").expect("ORACLE_SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn the_estimate_is_what_the_scheduler_then_binds() {
    let sandbox = Sandbox::exclusive().await;
    let member = sandbox.cluster(MEMBER);
    let probes = format!("{}-probes", sandbox.namespace);
    member.create_namespace(&probes).await;
    with_own_nodes(member, async {
        let (mut wrong, mut total) = (Vec::new(), 0);
        for seed in seeds() {
            let (estimate, bound) = Trial::new(&sandbox, &probes, seed).run().await;
            println!("seed {seed}: {bound} bound, {estimate}");
            wrong.extend((estimate["fits"] != bound).then_some((seed, bound, estimate)));
            total += bound;
        }
        assert!(wrong.is_empty(), "seed, bound and estimate: {wrong:#?}");
        assert!(total > 0, "no seed had room");
    })
    .await;
}

struct Trial<'a> {
    sandbox: &'a Sandbox,
    seed: u64,
    /// Also the name of the namespace that the copies are made in.
    pool: String,
    layout: Layout,
    probes: &'a str,
}

impl<'a> Trial<'a> {
    fn new(sandbox: &'a Sandbox, probes: &'a str, seed: u64) -> Self {
        let pool = format!("{}-seed-{seed}", sandbox.namespace);
        let layout = Layout::new(seed, &pool);
        Self {
            sandbox,
            seed,
            pool,
            layout,
            probes,
        }
    }

    /// Returns the estimate, and how many more copies were then bound.
    async fn run(&self) -> (Value, usize) {
        let member = self.sandbox.cluster(MEMBER);
        let inside = member.in_namespace(&self.pool);
        self.build(member, &inside).await;
        self.show_the_scheduler(member).await;
        if self.layout.pending > 0 {
            self.sandbox.pause(SCHEDULER);
        }
        let pending = self.add_copies(&inside, "early", self.layout.pending).await;
        self.show_the_estimator(member).await;

        let hub = self.sandbox.hub(0).in_namespace(&self.pool);
        let estimate = estimated(
            &hub,
            &json!({"pod": {"spec": self.layout.pod}}),
            MEMBER,
            json!({}),
        )
        .await;
        if self.layout.pending > 0 {
            self.sandbox.resume(SCHEDULER);
        }
        let fits = usize::try_from(estimate["fits"].as_u64().unwrap()).unwrap();
        self.add_copies(&inside, "copy", fits + EXTRA).await;
        let bound = bound_once_decided(&inside, "").await;

        tokio::join!(
            delete_all(&inside, "Pod", ""),
            delete_all(member, "Pod", "")
        );
        tokio::join!(
            delete_all(member, "Node", POOL),
            delete_all(member, "RuntimeClass", POOL)
        );
        (estimate, bound.saturating_sub(pending))
    }

    async fn build(&self, member: &Cluster, inside: &Cluster) {
        let layout = &self.layout;
        member.create_namespace(&self.pool).await;
        if let Some(spec) = &layout.limit_range {
            create(inside, core("LimitRange", "range", spec.clone())).await;
        }
        if let Some(spec) = &layout.quota {
            create(inside, core("ResourceQuota", "quota", spec.clone())).await;
            eventually("the quota to be in force", async || {
                let status = &inside.get("ResourceQuota", "quota").await["status"];
                ensure!(status["used"].is_object(), "{status}");
                Ok(())
            })
            .await;
        }
        for object in layout.nodes.iter().chain([&layout.runtime_class]) {
            create(member, object.clone()).await;
        }
        for (number, spec) in layout.neighbours.iter().enumerate() {
            let name = format!("neighbour-{number}");
            create(member, core("Pod", &name, spec.clone())).await;
            if number == 0 && spec["nodeName"].is_string() {
                match self.seed % 2 {
                    0 => {
                        member
                            .patch_status("Pod", &name, json!({"phase": "Succeeded"}))
                            .await
                    }
                    _ => member.delete("Pod", &name).await,
                }
            }
        }
    }

    /// A resource that only this seed's last node has.
    fn token(&self) -> String {
        format!("example.com/seed-{}", self.seed)
    }

    fn marker(&self, name: &str) -> Value {
        let container =
            json!({"name": "a", "image": "none", "resources": {"limits": {self.token(): "1"}}});
        core("Pod", name, json!({"containers": [container]}))
    }

    /// A watch keeps its order, so whoever has seen the last object of a kind has seen them all.
    async fn show_the_scheduler(&self, member: &Cluster) {
        create(
            member,
            node(
                &self.pool,
                "markers",
                json!({"pods": "9", self.token(): "4"}),
            ),
        )
        .await;
        create(member, self.marker("first")).await;
        eventually("the scheduler to see the last node", async || {
            ensure!(member.get("Pod", "first").await["spec"]["nodeName"].is_string());
            Ok(())
        })
        .await;
    }

    /// The probe's estimate depends on the last object of every kind.
    async fn show_the_estimator(&self, member: &Cluster) {
        let mut last = self.marker("last");
        last["spec"]["nodeName"] = json!(self.pool);
        create(member, last).await;
        let (probes, quota) = (member.in_namespace(self.probes), 1000 + self.seed);
        let limits = json!([{"type": "Container", "default": {self.token(): "1"}}]);
        probes
            .apply(core("LimitRange", "range", json!({"limits": limits})))
            .await;
        probes
            .apply(core(
                "ResourceQuota",
                "quota",
                json!({"hard": {"pods": quota.to_string()}}),
            ))
            .await;
        let hub = self.sandbox.hub(0).in_namespace(self.probes);
        let mut probe =
            json!({"pod": {"spec": {"nodeName": self.pool, "containers": [{"name": "a"}]}}});
        estimated(
            &hub,
            &probe,
            MEMBER,
            json!({"fits": 2, "limitedBy": self.token(), "withMoreNodes": quota}),
        )
        .await;
        probe["pod"]["spec"]["runtimeClassName"] = json!(self.pool);
        estimated(&hub, &probe, MEMBER, json!({"limitedBy": "cpu"})).await;
    }

    /// Returns how many the API server admitted.
    async fn add_copies(&self, inside: &Cluster, name: &str, count: usize) -> usize {
        const VERDICTS: [&str; 6] = [
            "exceeded quota",
            "must specify",
            "usage per",
            "limit to request ratio",
            "must be less than or equal to",
            "aggregate container requests",
        ];
        for number in 0..count {
            let copy = core("Pod", &format!("{name}-{number}"), self.layout.pod.clone());
            let admitted = eventually("a verdict on the pod", async || {
                match try_create(inside, copy.clone()).await {
                    Err(error) if VERDICTS.iter().any(|it| error.to_string().contains(it)) => {
                        Ok(false)
                    }
                    outcome => outcome.map(|()| true),
                }
            });
            if !admitted.await {
                return number;
            }
        }
        count
    }
}
