// The hub's page in a browser, through the balancer over both replicas. `hack/page` runs this.

const { describe } = require("node:test");
require("./harness.js");

// These mostly wait for the page to refresh. Each that makes requests has a namespace of its own.
describe("on a healthy federation", { concurrency: 4 }, () => {
  require("./matches.js");
  require("./access.js");
  require("./answers.js");
});

describe("under faults", () => {
  require("./faults.js");
});
