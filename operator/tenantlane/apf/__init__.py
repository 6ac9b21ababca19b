"""The API server's semantics for FlowSchemas and priority levels. No I/O."""
