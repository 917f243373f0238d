// The API's fixed words, each in English and Chinese.

type Terms = Record<string, [string, string]>;

const dimension: Terms = {
  tenant: ["Tenant", "租户"],
  model: ["Model", "模型"],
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

const held: Terms = {
  prefill_window: ["the engine was still reading earlier prompts", "引擎仍在处理之前的输入"],
  pace: ["running streams were near their minimum speed", "运行中的流已接近最低速度"],
  slots: ["the engine's sequence slots were full", "引擎的序列槽位已满"],
  kv_cache: ["the engine's KV cache was full", "引擎的 KV 缓存已满"],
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
  engine_queue: ["Engine queue", "引擎队列"],
  max_concurrency: ["Concurrency cap", "并发上限"],
  pool: ["Its pool", "资源池"],
  tenant_concurrency: ["Tenant limit", "租户并发上限"],
  priority: ["More urgent work", "更紧急的请求"],
  no_backend: ["A healthy backend", "健康的后端"],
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

const event: Terms = {
  seen: ["First seen", "首次发现"],
  restarted: ["Restarted", "重启"],
  changed: ["Upgraded or changed", "升级或变更"],
  ejected: ["Ejected", "被摘除"],
  recovered: ["Recovered", "已恢复"],
  note: ["Note", "备注"],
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
  ledger_failing: ["Ledger failing", "账本写入失败"],
};

const finding: Terms = {
  queue_bound: ["Queue bound", "排队过长"],
  head_of_line: ["Head-of-line blocking", "队头阻塞"],
  noisy_tenant: ["Noisy tenant", "租户挤占"],
  retry_storm: ["Retry storm", "重试风暴"],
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

export const TERMS = { dimension, phase, outcome, held, gate, signal, state, event, rule, finding, measure };
