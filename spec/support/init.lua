--- What the whole run is set to. scripts/test runs from the repository's root.
return {
  --- The device that specs put their tensors on.
  device = os.getenv("DDP_TEST_DEVICE") or "cpu",
  --- The ddp-lua under test.
  executable = require("pl.path").abspath(os.getenv("DDP_TEST_EXECUTABLE") or "build/ddp-lua"),
}
