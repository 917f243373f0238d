// Simplified Chinese for each sentence of the doctor's evidence. The first English pattern that fits is used.
// `{1}` passes as it is, since it may be a caller's text. `{~1}` is the doctor's own, and is looked up in `PARTS`.

export const EVIDENCE: Record<string, string> = {
  // An event's text can be anything, so it must not be tried against the others.
  "At {1} UTC, {~2}: {3}": "{1} UTC，{2}：{3}",

  // Advice
  "Stop running with --observe, so that the gateway can order the work.":
    "去掉 --observe，让网关安排工作的先后。",
  "Put tenant {1} in the batch class, so that it uses what the others leave.":
    "把租户 {1} 放入 batch 等级，让它只用其他租户剩下的算力。",
  "Give tenant {1} a max_concurrency of {2}.": "把租户 {1} 的并发限制为 {2}。",
  "Limit each engine to {1} requests, so that they fit its cache.":
    "把每个引擎的并发限制为 {1}，使请求能放入缓存。",
  "Raise max_concurrency to {1}, wherever it is set.": "在设置 max_concurrency 的地方把它调高到 {1}。",
  "Give long requests a pool with a concurrency of {1}.": "为长请求单设一个并发为 {1} 的资源池。",
  "Hold streams to {1} tokens/s or more, so that requests wait their turn instead of slowing each other.":
    "把流速保持在 {1} token/秒以上，让请求排队，而不是互相拖慢。",
  "Tell the gateway of the callers' timeout, so that it starts no work that nobody will wait for.":
    "把调用方的超时告诉网关，使它不再启动没人等的工作。",
  "Turn on the result cache, which serves requests with temperature 0.":
    "开启结果缓存，它会回答 temperature 为 0 的请求。",
  "Run {1} replicas.": "运行 {1} 个副本。",

  // Waiting and speed
  "{~1} ({2} of all) were cut off because their client took no more bytes.":
    "{1}（占全部的 {2}）因客户端不再读取而被中断。",
  "{1} of that slowing came from its work.": "其中 {1} 的减速来自它的工作。",
  "Backend {1} was out of service for {2} of this time.": "后端 {1} 在这段时间内有 {2} 的时间不可用。",
  "{~1} waited {2} at the median, {3} at p95 and {4} at p99, and {5} were refused for lack of room.":
    "{1}的等待：中位数 {2}，p95 {3}，p99 {4}；另有 {5} 因容量不足被拒绝。",
  "{~1} waited {2} at the median, {3} at p95 and {4} at p99.": "{1}的等待：中位数 {2}，p95 {3}，p99 {4}。",
  "Its median answer ran at {1} tokens/s, and the others' at {2}.":
    "它的流速中位数为 {1} token/秒，其他后端为 {2}。",
  "{~1} ran at {2} tokens/s at the median, and the fastest at {3}.":
    "{1}的流速中位数为 {2} token/秒，最快的为 {3}。",
  "Waiting took {1} of all their time, {2} of it in {~3}, mostly because {~4}.":
    "等待占总耗时的 {1}，其中 {2} 发生在{3}，主要原因是{4}。",
  "Waiting took {1} of all their time, {2} of it in {~3}.": "等待占总耗时的 {1}，其中 {2} 发生在{3}。",
  "Arrivals rose from {1} to {2} a second at {3} UTC.": "{3} UTC，每秒请求从 {1} 升至 {2}。",
  "The waiting falls mostly on tenant {1}.": "等待主要落在租户 {1} 身上。",
  "The longest 10% of requests take {1} of {~2}. They run for {3} each, and the others for {4}.":
    "最长的 10% 请求占了{2}的 {1}。它们每个运行 {3}，其余的运行 {4}。",
  "While they waited, all {1} places in the batch were taken.": "它们等待时，批次的 {1} 个槽位全被占用。",
  "The cost: long requests get {1} of {2} places, so up to {3} less throughput when only they are about.":
    "代价：长请求只能使用 {2} 个槽位中的 {1} 个，只有长请求时吞吐最多下降 {3}。",
  "The cost: long requests run one at a time on each backend, so they queue for longer and their throughput falls.":
    "代价：每个后端同时只运行一个长请求，它们排队更久，吞吐也会下降。",
  "It gave no token for {1}, to any of {~2}.": "它持续 {1} 没有输出任何 token，涉及 {2}。",

  // Backends
  "It ran {1} more requests at a time than we had sent it: {2} of all that it held.":
    "它同时运行的请求比网关发出的多 {1} 个，占其全部请求的 {2}。",
  "Many of our callers hung up, so these may be their requests, which the engine did not cancel.":
    "许多调用方已断开，这些可能是引擎未取消的请求。",
  "Its p95 wait was {1}, and the others' {2}.": "它的等待 p95 为 {1}，其他后端为 {2}。",
  "It was sent {1} times as many tokens as each of the others.": "它收到的 token 是其他每个后端的 {1} 倍。",
  "The KV cache of {1} stood at {2}.": "{1} 的 KV 缓存占用为 {2}。",
  "It held {1} requests at a time, of {2} tokens on average.": "它同时容纳 {1} 个请求，平均长度 {2} token。",
  "Running requests were preempted, to be computed again, {1} times.": "运行中的请求被抢占并重算了 {1} 次。",
  "While full, it wrote {1} tokens a second in all.": "缓存占满时，它每秒共输出 {1} token。",
  "While requests waited, {1} ran a steady {2} at a time.": "请求等待期间，{1} 始终同时运行 {2} 个请求。",
  "While requests waited, {1} ran about {2} at a time.": "请求等待期间，{1} 同时运行约 {2} 个请求。",
  "A step held {1} tokens on average.": "每步平均 {1} token。",
  "Its KV cache stood at only {1}.": "它的 KV 缓存占用只有 {1}。",

  // Callers
  "{~1} ({2} of all) hung up at that same age, which marks a timeout.":
    "{1}（占全部的 {2}）在同一时长断开，说明是超时。",
  "They had spent {1} of that time waiting.": "其中 {1} 的时间花在等待上。",
  "{1} of requests were retries, and {2} of those got their answer.":
    "{1} 的请求是重试，其中 {2} 得到了回答。",
  "Each call was sent {1} times on average.": "每次调用平均发送 {1} 次。",
  "{1} of requests were abandoned, and they took {2} of the engines' time.":
    "{1} 的请求被放弃，它们占用了引擎 {2} 的时间。",
  "{1} of requests spent {2} on average held back by their client: {3} of their time.":
    "{1} 的请求平均被客户端拖慢 {2}，占其耗时的 {3}。",
  "{1} of requests spent {2} on average sending their body: {3} of their time.":
    "{1} 的请求平均花 {2} 发送请求体，占其耗时的 {3}。",
  "{1} of requests spent {2} on average being prepared: {3} of their time.":
    "{1} 的请求平均花 {2} 解析，占其耗时的 {3}。",
  "Their prompts have {1} tokens on average.": "它们的输入平均 {1} token。",

  // Sessions
  "In {~1}, about {2} tokens were read again: {3} of their prompts.":
    "{1}中约有 {2} token 被重读，占其输入的 {3}。",
  "That took an estimated {1} of the engines' time.": "估计占用了引擎 {1} 的时间。",
  "{~1} waited for room in the cache, for up to {2}.": "{1}等待过缓存空间，最长 {2}。",

  // Endings
  "{~1} failed ({2} of all), {3} of them with the reason {~4}.":
    "{1}失败（占全部的 {2}），其中 {3} 的原因是{4}。",
  "{1} had already sent a status of 200, so no HTTP error rate shows them.":
    "有 {1} 个已返回状态码 200，因此不会体现在 HTTP 错误率中。",
  "Nearly all were on {1}.": "几乎都发生在 {1} 上。",
  "Every answer that was cut at {1} tokens was a degraded one.":
    "在 {1} token 处被截断的回答全都是降级的回答。",
  "The limit that cut the most was max_tokens = {1}.": "截断最多的上限是 max_tokens = {1}。",
  "They stopped at {1} tokens of prompt and answer, at the median.":
    "截断时输入加回答的长度中位数为 {1} token。",
  "{~1} ({2} of answers) hit a length limit, each under a status of 200.":
    "{1}（占回答的 {2}）达到长度上限，状态码都是 200。",
  "Tenant {1} had {2} of its answers cut.": "租户 {1} 有 {2} 的回答被截断。",

  // Streams
  "That adds {1} to the mean answer.": "平均每个回答因此多花 {1}。",
  "At {1} UTC the median answer fell from {2} to {3} tokens/s.":
    "{1} UTC，流速中位数从 {2} 降至 {3} token/秒。",
  "The load was {1} tokens a second before, and {2} after.": "此前的负载为每秒 {1} token，此后为 {2}。",
  "{1} of streams lost {2} each while other prompts were read. Their longest silence was {3} at the median.":
    "引擎处理其他输入时，{1} 的流各损失了 {2}。其最长停顿的中位数为 {3}。",
  "The longest 10% of prompts have {1} tokens on average, and take {2} to read.":
    "最长的 10% 输入平均 {1} token，处理需要 {2}。",

  // Traffic
  "At {1} UTC {~2} grew from {3} to {4} tokens on average, not counting those reported as cached.":
    "{1} UTC，{2}的平均长度从 {3} 增至 {4} token（不含已报告命中缓存的部分）。",
  "At {1} UTC {~2} grew from {3} to {4} tokens on average.": "{1} UTC，{2}的平均长度从 {3} 增至 {4} token。",
  "Mean latency went from {1} to {2}, and requests a second from {3} to {4}.":
    "平均耗时从 {1} 变为 {2}，每秒请求从 {3} 变为 {4}。",
  "Tenant {1} accounts for {2} of the growth.": "租户 {1} 占增量的 {2}。",
  "It sent {1} of the requests and took {2} of the tokens that the engines worked on.":
    "它发出了 {1} 的请求，占引擎所处理 token 的 {2}。",
  "{1} of that waiting was behind its work.": "这些等待中有 {1} 因它而起。",
  "{~1} ({2} of its own) got a 429.": "{1}（占它自己的 {2}）收到了 429。",
  "{~1} repeated one of the 10 minutes before exactly, and took {2} of the engines' time.":
    "{1}与此前 10 分钟内的请求完全相同，占用了引擎 {2} 的时间。",
};

export const PARTS: Record<string, string> = {
  "Requests of class {1}": "{1} 等级请求",
  "{1} requests": "{1} 个请求",
  "1 request": "1 个请求",
  "{1} sessions": "{1} 个会话",
  Requests: "请求",
  Answers: "回答",
  answers: "回答",
  prompts: "输入",
  "The others": "其余请求",
  "The other tenants": "其他租户",
  "The other tenants' answers": "其他租户的回答",
  "It was not short of compute: answers": "算力并不短缺：回答",
  "our queue": "网关队列",
  "the engine's queue": "引擎队列",
  "the time in the batch": "批次时间",
  "all prompt tokens": "全部输入 token ",
  "the config": "配置",
  "an operator": "运维人员",
  "the fleet": "网关集群",
  "a note": "备注",
};
