//! The doctor's route.

use crate::support::*;

#[tokio::test]
async fn a_queue_is_diagnosed_before_any_request_has_ended() {
    let (weir, mut engine) = setup("max_concurrency = 1").await;
    let empty = weir.admin("/api/v1/doctor").await.json().await;
    assert!(empty["status"] == "no_data" && empty["findings"] == serde_json::json!([]), "{empty}");

    let _running = weir.open_stream("first", &mut engine).await;
    let _waiting = ["a", "b", "c"].map(|id| weir.chat_with(id, &[("x-weir-tenant", "late")], CHAT));
    let page = weir.wait_for("/api/v1/doctor?tenant=late", |page| page["status"] == "findings").await;
    let findings = page["findings"].as_array().unwrap();
    assert!(page["requests"] == 3 && findings.iter().any(|each| each["id"] == "queue_bound"), "{page}");
    assert_eq!(weir.admin("/api/v1/doctor?tenant=nobody").await.json().await["status"], "no_data");
    assert_eq!(weir.admin("/api/v1/doctor?since=soon").await.status, 400);
}
