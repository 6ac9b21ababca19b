"""Controller building blocks that know no kind: cache, watches, workqueue, leader election, Events and health."""
