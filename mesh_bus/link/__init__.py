"""One mesh on several machines, over NATS JetStream. Only `client` imports nats."""
