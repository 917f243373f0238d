// Simplified Chinese for the Keys view and the developers' page.

export const ZH_KEYS = {
  // Keys
  Keys: "密钥",
  "New key": "新建密钥",
  "Make the key": "创建密钥",
  Name: "名称",
  Expires: "到期时间",
  Models: "模型",
  Budget: "预算",
  Actions: "操作",
  never: "永不",
  all: "全部",
  Edit: "编辑",
  Save: "保存",
  Revoke: "吊销",
  "Revoke it": "确认吊销",
  "Find a key or tenant": "查找密钥或租户",
  "Show revoked": "显示已吊销的",
  "There are no named keys. Keys in the config are not listed here.":
    "没有具名密钥。配置文件中的密钥不在此列出。",
  "There are no keys, so anyone who can reach the gateway may use it.":
    "尚无密钥，能访问网关的任何人都可以使用它。",
  "This is the first key. From now on every caller needs one, and those without get a 401. Revoking it does not undo that.":
    "这是第一个密钥。此后每个调用方都必须携带密钥，否则会收到 401；吊销它也不会恢复原状。",
  "Require a key of every caller": "要求所有调用方使用密钥",
  "Expires (empty for never)": "到期时间（留空为永不）",
  "Models (empty for all)": "模型（留空为全部）",
  "Budget (empty for none)": "预算（留空为不限）",
  "Counted in": "计量单位",
  "Renews each": "重置周期",
  "Once spent": "用完之后",
  "Edit the key {name} of {tenant}": "编辑 {tenant} 的密钥 {name}",
  "Revoke the key {name} of {tenant}?": "要吊销 {tenant} 的密钥 {name} 吗？",
  "It fails from its next request on. This cannot be undone.": "它从下一个请求起失效，且无法恢复。",
  "The key {name} is revoked.": "密钥 {name} 已吊销。",
  "The key {name} is changed.": "密钥 {name} 已修改。",
  "The gateway warns: {message}": "网关警告：{message}",
  "Nothing was changed: this token may only read. Changing keys needs the admin token.":
    "未做任何更改：当前令牌只读。修改密钥需要管理令牌。",
  "The gateway did not answer, so the change may or may not have been made. Check the list.":
    "网关没有响应，无法确定更改是否生效。请核对列表。",
  "The key {name} of {tenant}": "{tenant} 的密钥 {name}",
  "Copy it now. Only its hash is kept, so it cannot be shown again.":
    "请立即复制。网关只保存其哈希，之后无法再次显示。",
  "For Claude Code": "用于 Claude Code",
  "Where its holder sees their usage": "持有人查看用量的地址",
  "I have copied it": "我已复制",

  // Budgets and statements
  Budgets: "预算",
  "Tenants' budgets": "租户预算",
  "the most spent first": "按已用比例排序",
  "No tenant has a budget. Set one under `[tenants.NAME.budget]` in the config.":
    "没有租户设置预算。可在配置的 `[tenants.NAME.budget]` 中设置。",
  "{spent} of {limit} tokens a {per}": "每{per} {limit} token，已用 {spent}",
  "Cost {spent} of {limit} a {per}": "每{per}费用 {limit}，已用 {spent}",
  "{amount} left": "剩余 {amount}",
  Spent: "已用完",
  "Renews {time}. Once spent: {action}.": "{time} 重置。用完之后：{action}。",
  Statement: "月度账单",
  Month: "月份",
  "Requests with no price": "未定价的请求",
  "Nothing was used in {month}.": "{month} 没有用量。",
  "{month}, in the time zone {zone}.": "{month}，时区 {zone}。",
  "The month is not closed, so the figures may still grow.": "该月尚未结算，数字可能还会增加。",

  // The developers' page
  "Your usage": "你的用量",
  "Your key": "你的密钥",
  "Show my usage": "查看我的用量",
  "Forget the key": "清除密钥",
  Refresh: "刷新",
  "as of {time}": "截至 {time}",
  "Enter the key that your tools use. It stays in this tab, and is sent only to this gateway.":
    "请输入你的工具所用的密钥。它只保留在此标签页中，且只发送给本网关。",
  "The gateway refused this key. It may be mistyped, expired or revoked.":
    "网关拒绝了此密钥。它可能输入有误、已过期或已被吊销。",
  "This gateway has no keys, so it cannot tell whose usage is whose. You can call it without one; ask its operator for your usage.":
    "此网关未启用密钥，无法区分各人的用量。调用它无需密钥；用量请向运维人员查询。",
  "The key expires {time}.": "密钥于 {time} 到期。",
  "No budget limits this key.": "此密钥没有预算限制。",
  "Shared by all of {tenant}": "{tenant} 全体共用",
  "Model names that work": "可用的模型名",
  "* stands for any text": "* 代表任意文本",
  "No model is open to this key now.": "此密钥当前没有可用的模型。",
  "Your requests of the last week": "你最近一周的请求",
  "This key has made no request in the last week.": "此密钥最近一周没有请求。",
  "This key has no request with this id. It may be another key's, or no longer kept.":
    "此密钥没有这个 ID 的请求。它可能属于其他密钥，或已不再保留。",
  "{share} of the engine's work meanwhile was for your own tenant, and the rest for others.":
    "其间引擎 {share} 的工作属于你所在的租户，其余属于其他租户。",
  "Its cache was evicted: about {count} tokens were read again.":
    "它的缓存被挤出，约 {count} 个 token 被重读。",
};
