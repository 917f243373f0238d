// The API's fixed words, each in English and Chinese.

type Terms = Record<string, [string, string]>;

const dimension: Terms = {
  tenant: ["Tenant", "租户"],
  key: ["Key", "密钥"],
  requested_model: ["Model asked for", "请求的模型名"],
  model: ["Model", "模型"],
  session: ["Session", "会话"],
  user: ["User", "用户"],
  class: ["Class", "服务等级"],
  backend: ["Backend", "后端"],
  outcome: ["Outcome", "结果"],
  reason: ["Reason", "原因"],
  held_by: ["Held by", "受限于"],
  pool: ["Pool", "资源池"],
  route: ["Route", "路由"],
  streamed: ["Streamed", "流式"],
  status: ["HTTP status", "HTTP 状态码"],
  finish_reason: ["Finish reason", "结束原因"],
  cache: ["Cache", "缓存"],
  degraded: ["Degraded", "已降级"],
  gateway: ["Gateway", "网关"],
  engine_version: ["Engine version", "引擎版本"],
  repeated: ["Repeated", "重复请求"],
  attempt: ["Attempt", "重试次数"],
  retry: ["Retry", "重试"],
  tokens_source: ["Token count", "token 数来源"],
  output_length: ["Output tokens", "输出 token"],
  prompt_length: ["Prompt tokens", "输入 token"],
  tag: ["Tag", "标签"],
};

const phase: Terms = {
  receive: ["Receive", "接收"],
  prepare: ["Prepare", "解析"],
  queue: ["Our queue", "网关排队"],
  engine_wait: ["Engine queue", "引擎排队"],
  prefill: ["Prefill", "预填充"],
  decode: ["Decode", "解码"],
  deliver: ["Deliver", "回传"],
};

const outcome: Terms = {
  complete: ["Complete", "完成"],
  truncated: ["Truncated", "被截断"],
  client_gone: ["Client gone", "客户端断开"],
  stream_broken: ["Stream broken", "流中断"],
  upstream_error: ["Engine error", "引擎错误"],
  timeout: ["Timeout", "超时"],
  refused: ["Refused", "被拒绝"],
  invalid: ["Invalid", "无效请求"],
};

const reason: Terms = {
  length_limit: ["Reached its token limit", "达到 token 上限"],
  left_while_sending: ["Left while sending", "上传时断开"],
  left_queue: ["Left the queue", "排队时断开"],
  left_before_first_token: ["Left before the first token", "首 token 前断开"],
  left_mid_answer: ["Left mid-answer", "回答中途断开"],
  stopped_reading: ["Stopped reading", "停止读取"],
  error_event: ["Error in the stream", "流中出现错误"],
  ended_early: ["Ended early", "提前结束"],
  engine_aborted: ["Aborted by the engine", "被引擎中止"],
  connection_lost: ["Connection lost", "连接中断"],
  backend_stalled: ["Backend stalled", "后端停滞"],
  connect_failed: ["Could not connect", "无法连接"],
  engine_error: ["Engine error", "引擎错误"],
  engine_overloaded: ["Engine overloaded", "引擎过载"],
  receive_timeout: ["Upload timed out", "上传超时"],
  inference_timeout: ["Inference timed out", "推理超时"],
  total_timeout: ["Total time ran out", "总时长超时"],
  idle_timeout: ["Silent for too long", "长时间无输出"],
  queue_full: ["Queue full", "队列已满"],
  queue_timeout: ["Queue timed out", "排队超时"],
  patience_expired: ["Past the caller's patience", "超过调用方的等待时限"],
  would_be_late: ["Would have been late", "预计无法按时响应"],
  pool_full: ["Pool full", "资源池已满"],
  tenant_rate_limit: ["Tenant's rate limit", "租户速率上限"],
  tenant_concurrency_limit: ["Tenant's concurrency limit", "租户并发上限"],
  retry_budget: ["Retry budget spent", "重试预算耗尽"],
  no_backend: ["No healthy backend", "没有健康的后端"],
  gateway_full: ["Gateway full", "网关已满"],
  budget_exhausted: ["Budget spent", "预算已用完"],
  model_not_allowed: ["Model not allowed for the key", "密钥无权使用该模型"],
  paused: ["Tenant paused", "租户已暂停"],
  shutting_down: ["Gateway shutting down", "网关正在关闭"],
  cancelled: ["Cancelled by an operator", "被运维人员取消"],
  malformed_body: ["Malformed body", "请求体格式错误"],
  body_too_large: ["Body too large", "请求体过大"],
  bad_header: ["Bad header", "请求头有误"],
  invalid_api_key: ["Invalid API key", "API 密钥无效"],
  unknown_class: ["Unknown class", "未知的服务等级"],
  unknown_model: ["Unknown model", "未知的模型"],
  unknown_response: ["Unknown stored response", "未知的已存储响应"],
  too_large_for_pools: ["Too large for any pool", "超出所有资源池的上限"],
  idempotency_key_reused: ["Idempotency key reused", "幂等键被重复使用"],
  engine_rejected: ["Rejected by the engine", "被引擎拒绝"],
};

const held: Terms = {
  prefill_window: ["the engine was still reading earlier prompts", "引擎仍在处理之前的输入"],
  pace: ["running streams were near their minimum speed", "运行中的流已接近最低速度"],
  slots: ["the engine's sequence slots were full", "引擎的序列槽位已满"],
  kv_cache: ["the engine's KV cache was full", "引擎的 KV 缓存已满"],
  cache_room: ["its session had to wait for room in the engine's cache", "其会话须等待引擎缓存腾出空间"],
  engine_queue: ["the engine's own queue was not empty", "引擎自身的队列未清空"],
  max_concurrency: ["the backend was at its max_concurrency", "后端已达 max_concurrency"],
  pool: ["its pool was full", "所在资源池已满"],
  tenant_concurrency: ["its tenant was at its concurrency limit", "租户已达并发上限"],
  priority: ["more urgent requests went first", "更紧急的请求优先"],
  no_backend: ["no backend was healthy", "没有健康的后端"],
};

const gate: Terms = {
  prefill_window: ["Prefill window", "预填充窗口"],
  pace: ["Stream speed", "流速"],
  slots: ["Sequence slots", "序列槽位"],
  kv_cache: ["KV cache", "KV 缓存"],
  cache_room: ["Room in the cache", "缓存空间"],
  engine_queue: ["Engine queue", "引擎队列"],
  max_concurrency: ["Concurrency cap", "并发上限"],
  pool: ["Its pool", "资源池"],
  tenant_concurrency: ["Tenant limit", "租户并发上限"],
  priority: ["More urgent work", "更紧急的请求"],
  no_backend: ["A healthy backend", "健康的后端"],
};

/** What would open each gate. */
const opens: Terms = {
  prefill_window: [
    "It opens as those prompts are read. Shorter prompts, prefix caching or another replica would open it sooner.",
    "这些输入处理完即放行。缩短输入、开启前缀缓存或增加副本可以加快。",
  ],
  pace: [
    "It opens as running answers end. Add a replica, or lower the class's `min_tokens_per_second` or `gates.speed_floor` and accept slower streams.",
    "运行中的回答结束即放行。可增加副本，或调低服务等级的 `min_tokens_per_second` 或 `gates.speed_floor`，代价是流速变慢。",
  ],
  slots: [
    "It opens as running answers end. Raise the engine's limit (vLLM: `--max-num-seqs`), or add a replica.",
    "运行中的回答结束即放行。可调高引擎的上限（vLLM：`--max-num-seqs`），或增加副本。",
  ],
  kv_cache: [
    "It opens as running answers end. Give the cache more room (vLLM: `--kv-cache-dtype fp8`), shorten contexts, or add a replica.",
    "运行中的回答结束即放行。可扩大缓存（vLLM：`--kv-cache-dtype fp8`）、缩短上下文，或增加副本。",
  ],
  cache_room: [
    "It opens when another session gives up its place. Give the cache more room, or add a replica.",
    "其他会话让出位置即放行。可扩大缓存，或增加副本。",
  ],
  engine_queue: [
    "It opens when the engine has started what it holds. Look for traffic that bypasses the gateway, or add a replica.",
    "引擎开始处理已积压的请求即放行。请排查绕过网关的流量，或增加副本。",
  ],
  max_concurrency: [
    "It opens when a running request ends. Raise `max_concurrency`, or remove it and let the gates find the limit.",
    "有请求结束即放行。可调高 `max_concurrency`，或去掉它，让闸门自行学习上限。",
  ],
  pool: [
    "It opens when a request of that pool ends. Raise the pool's `concurrency`, or set `lend = true` on the others.",
    "该资源池有请求结束即放行。可调高它的 `concurrency`，或在其他资源池上设置 `lend = true`。",
  ],
  tenant_concurrency: [
    "It opens when one of that tenant's requests ends. Raise its limit with `tokenweir control throttle TENANT --max-concurrency N`; replicas would not help.",
    "该租户有请求结束即放行。可用 `tokenweir control throttle TENANT --max-concurrency N` 调高上限；增加副本无效。",
  ],
  priority: [
    "It opens when the more urgent classes have no request waiting. Give this work a more urgent class, or add a replica.",
    "更紧急的服务等级不再排队即放行。可提高这些请求的服务等级，或增加副本。",
  ],
  no_backend: [
    "It opens when a backend is healthy and not drained. The Engines view says what is wrong with each.",
    "有健康且未排空的后端即放行。各后端的问题见“引擎”视图。",
  ],
};

const unit: Terms = { tokens: ["tokens", "token"], cost: ["cost", "费用"] };
const period: Terms = { day: ["day", "天"], week: ["week", "周"], month: ["month", "月"] };
const spent: Terms = {
  refuse: ["requests are refused", "拒绝请求"],
  batch: ["requests go on as batch", "请求降为 batch 等级"],
};

const signal: Terms = {
  running: ["Running", "运行中"],
  waiting: ["Waiting", "等待中"],
  tokens_per_step: ["Tokens a step", "每步 token 数"],
  kv_usage: ["KV cache use", "KV 缓存占用"],
  preemptions_per_second: ["Preemptions a second", "每秒抢占"],
  prefix_hit_rate: ["Prefix hits", "前缀命中率"],
  bypass_requests: ["Bypass traffic", "绕过网关的请求"],
  tokens_in_flight: ["Tokens in flight", "在途 token"],
  output_tokens_per_second: ["Output tokens a second", "每秒输出 token"],
};

const state: Terms = {
  critical: ["Critical", "严重"],
  warning: ["Warning", "警告"],
  notice: ["Notice", "提示"],
  active: ["Active", "有效"],
  expired: ["Expired", "已过期"],
  revoked: ["Revoked", "已吊销"],
  stale: ["Metrics are stale", "指标已过期"],
  missing: ["No metrics", "没有指标"],
  recovered: ["Recovered", "已恢复"],
  no_data: ["No data", "没有数据"],
  new_normal: ["New normal", "已成常态"],
  threshold: ["threshold", "阈值"],
  baseline: ["baseline", "基线"],
  yes: ["More replicas would help", "增加副本有效"],
  partly: ["More replicas would help in part", "增加副本只有部分效果"],
  no: ["More replicas would not help", "增加副本无效"],
  better: ["Better", "变好"],
  worse: ["Worse", "变差"],
  mixed: ["Mixed", "有好有坏"],
  no_clear_difference: ["No clear difference", "无明显差异"],
  too_few_requests: ["Too few requests", "请求太少"],
};

const ledger: Terms = {
  slow: ["slow", "写入缓慢"],
  failing: ["failing", "写入失败"],
  locked: ["in use by another gateway", "正被另一个网关使用"],
  unwritable: ["not writable", "无法写入"],
  displaced: ["no longer in its directory", "已不在其目录中"],
  damaged: ["damaged", "已损坏"],
  foreign: ["another program's file", "是其他程序的文件"],
  newer: ["from a later release", "来自更新的版本"],
};

const event: Terms = {
  seen: ["First seen", "首次发现"],
  restarted: ["Restarted", "重启"],
  changed: ["Upgraded or changed", "升级或变更"],
  ejected: ["Ejected", "被摘除"],
  recovered: ["Back in rotation", "重新接收请求"],
  note: ["Note", "备注"],
  config: ["Gateway started or reloaded", "网关启动或重载"],
  action: ["Operator's action", "运维操作"],
  fleet: ["Redis lost or back", "Redis 断开或恢复"],
  alert_fired: ["Alert", "告警"],
  alert_resolved: ["Alert ended", "告警结束"],
};

const rule: Terms = {
  ttft_p95: ["Slow first tokens (p95)", "首 token 慢（p95）"],
  ttft_p99: ["Slow first tokens (p99)", "首 token 慢（p99）"],
  stream_speed_p95: ["Slow streams (p95)", "流速慢（p95）"],
  stream_speed_p99: ["Slow streams (p99)", "流速慢（p99）"],
  truncation: ["Truncated answers", "回答被截断"],
  broken_streams: ["Broken streams", "流中断"],
  timeouts: ["Timeouts", "超时"],
  cancellations: ["Cancellations", "请求被取消"],
  http_errors: ["HTTP errors", "HTTP 错误"],
  client_errors: ["Client errors", "客户端错误"],
  queue_growth: ["Growing queue", "队列增长"],
  kv_usage: ["KV cache nearly full", "KV 缓存将满"],
  degraded: ["Degraded mode", "降级模式"],
  backend_lost: ["Backend lost", "后端失联"],
  scrape_lost: ["Metrics lost", "指标丢失"],
  budget: ["Budget running out", "预算即将用完"],
  ledger_failing: ["Ledger failing", "账本写入失败"],
};

const finding: Terms = {
  queue_bound: ["Queue bound", "排队过长"],
  head_of_line: ["Head-of-line blocking", "队头阻塞"],
  noisy_tenant: ["Noisy tenant", "租户挤占"],
  retry_storm: ["Retry storm", "重试风暴"],
  cache_thrash: ["Cache thrash", "缓存抖动"],
  kv_pressure: ["KV pressure", "KV 缓存压力"],
  small_batches: ["Small batches", "批次过小"],
  prefill_interference: ["Prefill interference", "预填充干扰"],
  slow_decode: ["Slow decode", "解码慢"],
  instance_skew: ["Instance skew", "实例不均"],
  bypass_traffic: ["Bypass traffic", "绕过网关的流量"],
  truncation: ["Truncation", "回答被截断"],
  broken_streams: ["Broken streams", "流中断"],
  slow_client: ["Slow clients", "客户端慢"],
  slow_prepare: ["Slow preparation", "解析慢"],
  timeouts_inverted: ["Inverted timeouts", "超时倒挂"],
  repeated_prompts: ["Repeated prompts", "重复请求"],
  workload_shift: ["Workload shift", "负载变化"],
};

const measure: Terms = {
  ttft: ["First token", "首 token"],
  tpot: ["Time per token", "每 token 耗时"],
  total: ["Total time", "总耗时"],
  failed: ["Failed", "失败"],
  truncated: ["Truncated", "被截断"],
  outside_objective: ["Outside objective", "未达标"],
  requests_per_second: ["Requests a second", "每秒请求"],
  mean_prompt_tokens: ["Mean prompt tokens", "平均输入 token"],
  mean_output_tokens: ["Mean output tokens", "平均输出 token"],
  cached_prompt_share: ["Engine's cache hits", "引擎缓存命中"],
  gateway_cache_share: ["Gateway's cache hits", "网关缓存命中"],
};

export const TERMS = {
  dimension,
  phase,
  outcome,
  reason,
  held,
  gate,
  opens,
  unit,
  period,
  spent,
  signal,
  state,
  ledger,
  event,
  rule,
  finding,
  measure,
};
