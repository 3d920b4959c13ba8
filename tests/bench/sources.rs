//! Times each source's webhook acknowledgement relative to Jira's, for bodies of equal size.

use std::sync::Arc;
use std::time::Instant;

use beckon_engine::ports::{Clock, SystemClock};
use beckon_tests::fakes::server::{FakeProvider, FakeServer, SECRET, Webhook};
use beckon_tests::fakes::{figma, github, gitlab, linear, notion};
use serde_json::json;

use crate::features::{Bench, post_and_drain};

impl Bench<'_> {
    async fn connect_fake<P: FakeProvider>(&self) -> FakeServer<P> {
        let fake = FakeServer::start(Arc::new(SystemClock)).await;
        self.server.api.put(&format!("connections/{}", P::KIND), fake.build_connection(json!({}))).await;
        fake
    }

    /// A real body consists mostly of small fields that Beckon does not read, so each body is padded with such fields.
    pub async fn measure_sources(&mut self) {
        let (text, bytes) = (self.inputs.generate_text(1000), 10_000 * self.size);
        let mut webhooks = [
            Webhook {
                source: "jira",
                event: String::new(),
                body: self.inputs.generate_bug("OPS-1", 1000).parse().unwrap(),
            },
            self.connect_fake::<linear::Linear>().await.create_issue(linear::MEMBER, &["bug"], &[]),
            self.connect_fake::<notion::Notion>().await.create_page(notion::MEMBER, "Bug"),
            self.connect_fake::<github::GitHub>().await.open_pull(github::MAINTAINER, &text),
            self.connect_fake::<gitlab::GitLab>().await.open_merge_request(gitlab::DEVELOPER, &text),
            self.connect_fake::<figma::Figma>().await.add_comment(figma::DESIGNER, "", &text),
        ];
        // The Notion fake has been dropped, so use an event type that needs no API call.
        webhooks[2].body["type"] = "page.locked".into();
        for webhook in &mut webhooks {
            let field = |index| {
                json!({
                    "id": index, "name": self.inputs.generate_text(10).replace('\n', " "),
                    "url": "https://site.example/a/b/c",
                })
            };
            webhook.body["unread"] = (0..(bytes - webhook.body.to_string().len()) / 68).map(field).collect();
        }
        let mut times = webhooks.each_ref().map(|_| Vec::new());
        for _ in 0..200 {
            for (webhook, times) in webhooks.iter().zip(&mut times) {
                let (request, length) = webhook.build_signed_request(&self.server.api, SECRET, SystemClock.now());
                let start = Instant::now();
                request.send().await.unwrap().error_for_status().unwrap();
                times.push(start.elapsed().as_secs_f64() * 1e9 / length as f64);
            }
        }
        post_and_drain(&self.server, &[]).await;
        times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        self.meter.record("bytes a body", bytes as f64);
        self.meter.record("jira, ns a byte", times[0][100]);
        for (webhook, source_times) in webhooks.iter().zip(&times).skip(1) {
            self.meter.record(&format!("{} ÷ jira", webhook.source), source_times[100] / times[0][100]);
        }
    }
}
