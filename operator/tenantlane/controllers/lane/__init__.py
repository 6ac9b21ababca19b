"""The lane controller: reconciles each TenantLane into priority levels and FlowSchemas."""
