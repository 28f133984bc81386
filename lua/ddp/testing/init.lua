--- Checks for the authors of layers.
return { gradcheck = require("ddp.testing.gradcheck") }
