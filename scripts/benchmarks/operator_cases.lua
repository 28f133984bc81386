--- The calls that `--operators` times. A case is its inputs and one expression, in Lua that also reads as Python once
--- its punctuation is changed. So dimensions count from the end, and arguments go by position.
---
--- real(...), positive(...) and definite(...) make leaves; constant(...), mask(...) and index(limit, ...) do not.
local MATRIX = "x = real(512, 1024)"
local PAIR = MATRIX .. "; y = real(512, 1024)"
local POSITIVE = "x = positive(512, 1024)"
local CONSTANT = "x = constant(512, 1024)"
local SIGNALS = "x = real(16, 64, 512)"
local IMAGES = "x = real(16, 32, 32, 32)"
local VOLUMES = "x = real(2, 16, 16, 32, 32)"
local TOKENS = "x = real(8, 128, 512)"
local SCALE = "; w = real(32); b = real(32)"
local HEADS = "q = real(4, 8, 128, 64); k = real(4, 8, 128, 64); v = real(4, 8, 128, 64)"
local STEPS = "x = real(32, 32, 128)"

--- Each family is its name, and then lists of inputs with the expressions that use them.
return {
  {
    "pointwise",
    { PAIR, "x + y", "x * y", "x / y", "x:exp()", "x:sin()", "x:clamp(-1, 1)", "x:maximum(y)", "x:atan2(y)" },
    { POSITIVE, "x:log()", "x:sqrt()", "x:pow(1.7)", "x:lgamma()" },
    { MATRIX .. "; b = real(1024); m = mask(512, 1024)", "x + b", "ddp.where(m, x, b)", "x:masked_fill(m, 0)" },
  },
  {
    "activations",
    { MATRIX, "x:relu()", "x:sigmoid()", "x:tanh()", "F.gelu(x)", "F.silu(x)", "F.softplus(x)", "F.elu(x)" },
    { MATRIX, "F.leaky_relu(x)", "F.hardswish(x)", "F.mish(x)", "F.glu(x)", "x:softmax(-1)", "x:log_softmax(-1)" },
  },
  {
    "reductions",
    { MATRIX, "x:sum()", "x:sum(-2)", "x:mean(-1)", "x:var(-1)", "x:amax(-1)", "x:max(-2)", "x:argmax(-1)" },
    { MATRIX, "x:logsumexp(-1)", "x:norm(2, -1)", "x:prod(-2)" },
  },
  { "scans", { MATRIX, "x:cumsum(-1)", "x:cumsum(-2)", "x:cumprod(-2)", "x:cummax(-1)", "x:logcumsumexp(-1)" } },
  {
    "sort",
    { "x = real(128, 1024)", "x:sort(-1)", "x:topk(10)", "x:median(-1)", "x:kthvalue(100)" },
    { "x = constant(100000); edges = ddp.linspace(-3, 3, 256)", "x:argsort()", "ddp.searchsorted(edges, x)" },
    { "i = index(1000, 100000)", "i:unique()" },
  },
  {
    "indexing",
    { MATRIX .. "; i = index(512, 512)", "x:index_select(-2, i)", "x:index_select(-1, i)", "x[i]" },
    { MATRIX .. "; i = index(1024, 512, 256); m = mask(512, 1024)", "x:gather(-1, i)", "x[m]", "m:nonzero()" },
  },
  {
    "scatter",
    {
      MATRIX .. "; i = index(1024, 512, 256); s = real(512, 256)",
      "x:scatter(-1, i, s)",
      "x:scatter_add(-1, i, s)",
      "x:scatter_reduce(-1, i, s, 'amax')",
    },
    { "x = real(1000, 64); i = index(1000, 8000); s = real(8000, 64)", "x:index_add(-2, i, s)" },
  },
  {
    "shapes",
    { PAIR, "ddp.cat({x, y}, -2)", "ddp.cat({x, y}, -1)", "ddp.stack({x, y}, -1)", "x:t():contiguous()" },
    { MATRIX, "x:flip({-1})", "x:roll(7, -1)", "x:tile({2, 1})", "x:repeat_interleave(2, -2)", "x:tril()" },
    { IMAGES, "F.pixel_shuffle(x, 2)" },
  },
  {
    "pad",
    { IMAGES, "F.pad(x, {1, 1, 1, 1})", "F.pad(x, {2, 2, 2, 2}, 'reflect')", "F.pad(x, {2, 2, 2, 2}, 'replicate')" },
    { IMAGES, "F.pad(x, {2, 2, 2, 2}, 'circular')" },
  },
  {
    "interpolate",
    {
      "x = real(8, 32, 32, 32)",
      "F.interpolate(x, {64, 64})",
      "F.interpolate(x, {64, 64}, nil, 'bilinear')",
      "F.interpolate(x, {48, 48}, nil, 'bicubic')",
    },
    { "x = real(8, 16, 32, 32); grid = real(8, 32, 32, 2)", "F.grid_sample(x, grid, 'bilinear', 'zeros', false)" },
  },
  {
    "matmul",
    { "x = real(512, 512); y = real(512, 512); v = real(512)", "x:matmul(y)", "x:matmul(v)", "F.linear(x, y, v)" },
    { "x = real(32, 128, 64); y = real(32, 64, 128)", "x:bmm(y)" },
  },
  {
    "einsum",
    { HEADS, "ddp.einsum('bhid,bhjd->bhij', q, k)", "ddp.einsum('bhid,bhid->bi', q, k)" },
    { "x = real(64, 48); w = real(32, 48, 48); y = real(64, 48)", "ddp.einsum('bi,oij,bj->bo', x, w, y)" },
  },
  {
    "linalg",
    {
      "a = definite(128, 128); b = real(128, 32)",
      "ddp.linalg.inv(a)",
      "ddp.linalg.solve(a, b)",
      "ddp.linalg.cholesky(a)",
      "ddp.linalg.eigh(a)",
      "ddp.linalg.svdvals(a)",
      "ddp.linalg.qr(b)",
    },
    { "a = definite(256, 8, 8)", "ddp.linalg.det(a)", "ddp.linalg.inv(a)" },
  },
  { "conv1d", { SIGNALS .. "; w = real(64, 64, 5)", "F.conv1d(x, w, nil, 1, 2)" } },
  {
    "conv2d",
    { IMAGES .. "; w = real(64, 32, 3, 3)", "F.conv2d(x, w, nil, 1, 1)", "F.conv2d(x, w, nil, 2, 1)" },
    { IMAGES .. "; w = real(128, 32, 1, 1)", "F.conv2d(x, w)" },
    { "x = real(4, 3, 128, 128); w = real(64, 3, 7, 7)", "F.conv2d(x, w, nil, 2, 3)" },
  },
  { "conv3d", { VOLUMES .. "; w = real(16, 16, 3, 3, 3)", "F.conv3d(x, w, nil, 1, 1)" } },
  {
    "grouped",
    { IMAGES .. "; w = real(32, 1, 3, 3)", "F.conv2d(x, w, nil, 1, 1, 1, 32)" },
    { IMAGES .. "; w = real(32, 8, 3, 3)", "F.conv2d(x, w, nil, 1, 1, 1, 4)" },
    { SIGNALS .. "; w = real(64, 1, 15)", "F.conv1d(x, w, nil, 1, 7, 1, 64)" },
  },
  {
    "transposed",
    { "x = real(16, 64, 16, 16); w = real(64, 32, 4, 4)", "F.conv_transpose2d(x, w, nil, 2, 1)" },
    { SIGNALS .. "; w = real(64, 32, 4)", "F.conv_transpose1d(x, w, nil, 2, 1)" },
  },
  {
    "pools",
    { IMAGES, "F.max_pool2d(x, 2)", "F.max_pool2d(x, 3, 2, 1)", "F.avg_pool2d(x, 2)", "F.adaptive_avg_pool2d(x, 1)" },
    { SIGNALS, "F.max_pool1d(x, 2)" },
    { VOLUMES, "F.max_pool3d(x, 2)", "F.avg_pool3d(x, 2)" },
  },
  {
    "norms",
    {
      IMAGES .. SCALE,
      "F.batch_norm(x, nil, nil, w, b, true)",
      "F.group_norm(x, 8, w, b)",
      "F.instance_norm(x, nil, nil, w, b)",
    },
    { TOKENS .. "; w = real(512); b = real(512)", "F.layer_norm(x, {512}, w, b)", "F.rms_norm(x, {512}, w)" },
    { MATRIX, "F.normalize(x, 2, -1)" },
  },
  {
    "losses",
    { MATRIX .. "; y = index(1024, 512)", "F.cross_entropy(x, y)" },
    {
      MATRIX .. "; y = constant(512, 1024):sigmoid()",
      "F.mse_loss(x, y)",
      "F.l1_loss(x, y)",
      "F.huber_loss(x, y)",
      "F.binary_cross_entropy_with_logits(x, y)",
    },
    { PAIR, "F.cosine_similarity(x, y, -1)" },
  },
  { "embedding", { "w = real(8000, 256); i = index(8000, 16, 128)", "F.embedding(i, w)", "F.embedding_bag(i, w)" } },
  {
    "attention",
    {
      HEADS .. "; m = mask(128, 128)",
      "F.scaled_dot_product_attention(q, k, v)",
      "F.scaled_dot_product_attention(q, k, v, nil, 0, true)",
      "F.scaled_dot_product_attention(q, k, v, m)",
    },
  },
  {
    "recurrent",
    { STEPS .. "; lstm = nn.LSTM(128, 256)", "lstm(x)" },
    { STEPS .. "; gru = nn.GRU(128, 256)", "gru(x)" },
    { STEPS .. "; rnn = nn.RNN(128, 256)", "rnn(x)" },
    { "x = real(32, 128); cell = nn.LSTMCell(128, 256)", "cell(x)" },
  },
  {
    "random",
    { CONSTANT, "ddp.rand_like(x)", "ddp.randn_like(x)", "ddp.randint_like(x, 1, 9)", "x:exponential_()" },
    { MATRIX, "F.dropout(x, 0.1)", "ddp.randperm(100000)" },
    { "p = constant(128, 1024):sigmoid(); rate = p * 20", "p:bernoulli()", "p:multinomial(1)", "ddp.poisson(rate)" },
  },
}
