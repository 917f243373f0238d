import type { Phase } from "../api/records";

const ENGINE_LOG = "查看引擎在这些时刻的日志：是否崩溃、内存不足或重启。";
const ASK_CALLERS =
  "询问调用方当时改了什么：模板、检索内容、推理模式或 max_tokens。若属长期变化，请按每秒 token 数规划容量。";
const BUDGET = "（vLLM：--max-num-batched-tokens；SGLang：--chunked-prefill-size；llama.cpp：--batch-size）";
const KV =
  "缩短上下文，或扩大缓存（vLLM：--kv-cache-dtype fp8、--gpu-memory-utilization）。不要调高序列数，那会更糟。";
const MORE_ROOM =
  "增加副本，或扩大缓存（vLLM：--kv-cache-dtype fp8、--kv-offloading-size；SGLang：--enable-hierarchical-cache）。";
const HEAD_OF_LINE: [string, string] = [
  "短请求被少数长请求堵在后面",
  "资源池按估计长度划分，请让调用方设置 max_tokens。",
];
const STORM = "重试使负载成倍增加，服务无法恢复";
const CALLERS_LEAVE = "调用方在 {client_timeout_ms} 后就放弃了，早于网关的任何超时";

/** By id and variant: the title, which may name the finding's tenant, backend and numbers, and the next step. */
export const FINDINGS: Record<string, [string, string]> = {
  "queue_bound.no_backend": [
    "没有健康的后端，请求只能等待",
    "查明后端为何不可用。再加一个副本即可在故障时接管。",
  ],
  "queue_bound.silent_engine": [
    "有后端占着请求，却没有任何输出",
    "查看引擎日志；若已卡死请重启，此时它的健康检查仍可能通过。另一个副本可以接管。",
  ],
  "queue_bound.replica_down": [
    "有副本宕机，其余副本无法承担它的那份负载",
    "恢复该副本；它的日志会说明停止的原因。若想下次不受影响，请多留一个副本。",
  ],
  "queue_bound.pool": [
    "资源池已满，请求只能等待",
    "调高该资源池的 concurrency，或在其他资源池上设置 lend = true。",
  ],
  "queue_bound.tenant_limit": ["租户已达自身的 max_concurrency，请求只能等待", "若并非有意限制，请调高它。"],
  "queue_bound.engine_queue": [
    "到达的工作量超出引擎能力，积压在引擎内部",
    "扩容，所需数量可用 `tokenweir whatif` 估算。",
  ],
  "queue_bound.our_queue": ["到达的工作量超出了引擎的能力", "扩容，所需数量可用 `tokenweir whatif` 估算。"],
  "head_of_line.slots": HEAD_OF_LINE,
  "head_of_line.prefill": HEAD_OF_LINE,
  "workload_shift.prompts": ["每秒请求数持平，但输入变长了", ASK_CALLERS],
  "workload_shift.answers": ["每秒请求数持平，但回答变长了", ASK_CALLERS],
  "noisy_tenant.crowds_out": [
    "租户 {tenant} 正在挤占其他租户",
    "先用 tokenweir control throttle 限制它，再请其负责人把这些工作分散进行。",
  ],
  "noisy_tenant.over_its_limit": [
    "租户 {tenant} 的流量超出了自身限额",
    "让它放慢速度，或调高它的 tokens_per_minute 或 max_concurrency。",
  ],
  "repeated_prompts.exact": [
    "引擎在反复回答相同的请求",
    "若可共用一个回答，请让调用方设置 temperature 0。若每次都要新的采样，则属正常。",
  ],
  "cache_thrash.evicting": ["会话互相挤出缓存，引擎反复重读它们的输入", MORE_ROOM],
  "cache_thrash.taking_turns": ["活跃会话超出缓存容量，只能轮流使用", MORE_ROOM],
  "kv_pressure.preempting": ["KV 缓存已满，引擎为腾出空间而丢弃已做的工作", KV],
  "kv_pressure.full": ["KV 缓存已满，能同时运行的请求很少", KV],
  "small_batches.max_concurrency": [
    "网关的 max_concurrency 把批次限制在 {running}，而引擎仍有余力",
    "若完全不设 max_concurrency，网关会自行找到引擎的上限。",
  ],
  "small_batches.sequence_limit": [
    "引擎的序列数上限把批次限制在 {running}，而它仍有余力",
    "把上限加倍后再对比（vLLM：--max-num-seqs；SGLang：--max-running-requests；llama.cpp：--parallel）。",
  ],
  "small_batches.token_budget": [
    "引擎每步的 token 预算对这些输入来说太小",
    `把预算加倍后再对比${BUDGET}。调高序列数没有用。`,
  ],
  "timeouts_inverted.while_waiting": [CALLERS_LEAVE, "缩短等待，或调高 SDK 或前置代理的超时。"],
  "timeouts_inverted.while_answering": [
    CALLERS_LEAVE,
    "回答所需的时间超过了调用方的超时。请调高它或改用流式。",
  ],
  "retry_storm.after_timeouts": [STORM, "让调用方少重试（SDK 的 max_retries）或多等待。"],
  "retry_storm.after_refusals": [STORM, "让调用方按 `retry-after` 等待，并减少重试次数。"],
  "slow_client.reading": [
    "客户端读取回答的速度低于引擎的生成速度",
    "检查网关与客户端之间：慢速链路、繁忙的事件循环或带缓冲的代理（nginx：proxy_buffering off）。",
  ],
  "slow_client.stopped": [
    "客户端停止读取回答，因而被中断",
    "检查这些客户端及其前面的代理。若只是暂停，请调高 timeouts.deliver。问题不在引擎。",
  ],
  "slow_client.sending": [
    "客户端发送请求耗时过长",
    "检查这些客户端的链路，并缩小或压缩图片等大请求体。问题不在引擎。",
  ],
  "slow_prepare.gateway": [
    "网关解析和分类请求耗时过长",
    "确认网关所在主机不缺 CPU，并排查过大或经压缩的请求体。问题不在引擎。",
  ],
  "bypass_traffic.direct": [
    "后端 {backend} 在处理未经本网关的请求",
    "从引擎的访问日志找出调用方，让它们改走网关。给引擎设置 API key 可挡住它们。",
  ],
  "instance_skew.uneven_load": [
    "后端 {backend} 负载过多，而其他后端仍有余力",
    "查明请求为何固定到它：已存储的响应、很长的公共前缀，或只有它提供的模型名。",
  ],
  "instance_skew.slow_backend": [
    "后端 {backend} 负载不高，却比其他后端慢",
    "用 `tokenweir probe URL` 对比各后端的版本、参数和 GPU，然后重启或摘除它。",
  ],
  "slow_decode.crowded": ["批次过满，生成速度不到正常的一半", "扩容可以解决，且无需排队。"],
  "slow_decode.always": ["即使最快的回答也很慢", "提高单流速度：量化、投机解码、更小的模型或更快的显卡。"],
  "slow_decode.engine_slowed": [
    "负载没有增加，引擎自身却变慢了",
    "查看主机当时的变化：升级、新参数、GPU 降频、其他进程或未经网关的流量。",
  ],
  "prefill_interference.long_prompts": [
    "引擎处理长输入时，其他流会停顿",
    `调低引擎每步的 token 预算${BUDGET}，开启前缀缓存，或为长输入单设副本。`,
  ],
  "broken_streams.our_timeout": [
    "网关自己的超时中断了回答",
    "调高 timeouts.total 和 timeouts.inference，或让调用方降低 max_tokens。",
  ],
  "broken_streams.shutdown": ["回答尚未结束，网关就关闭了", "调高 timeouts.drain，以及停止网关时的宽限期。"],
  "broken_streams.unreachable": ["后端无法连接，请求失败", ENGINE_LOG],
  "broken_streams.engine_errors": ["引擎处理请求失败", ENGINE_LOG],
  "broken_streams.mid_answer": ["回答在结束前中断", ENGINE_LOG],
  "truncation.max_tokens": [
    "回答被调用方的 max_tokens 截断",
    "让调用方调高 max_tokens 或要求更短的回答。推理过程也占用这一限额。",
  ],
  "truncation.degraded": [
    "降级模式为承受负载而截断了回答",
    "增加容量或减少其他负载，使该类别退出降级模式；或调高它的 degrade.max_tokens。",
  ],
  "truncation.engine_limit": [
    "回答被引擎自身的长度上限截断",
    "调高引擎的上下文长度（vLLM：--max-model-len；llama.cpp：--ctx-size），或缩短输入。",
  ],
};

const CAPACITY = "扩容，或用资源池把长短请求分开";

export const REMEDIES: Record<Phase, string> = {
  receive: "缩小请求体，或改善客户端的链路",
  prepare: "缩小请求体，或给网关更多 CPU",
  queue: CAPACITY,
  engine_wait: CAPACITY,
  prefill: "前缀缓存，或调高引擎每步的 token 预算",
  decode: "量化、投机解码或更短的回答；长回答请用流式",
  deliver: "让客户端读得更快，并去掉中间代理的缓冲",
};

export const WARNINGS: Record<string, string> = {
  workload_differs: "两段的负载不同。长度已配平，但请求速率和缓存命中无法配平，差异可能来自流量本身。",
  several_changes: "期间有多项变更，差异无法归因于其中某一项。",
  change_inside_range: "某一段内部发生了变更，该段混合了变更前后的数据。",
  short_range: "某一段的时长不足单个请求耗时的 20 倍，置信区间可能偏窄。",
  missing_rows: "某一段的部分记录已过期或未能写入。",
};
