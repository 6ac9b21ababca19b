- id: tenantlane-lint
  name: tenantlane lint
  description: Finds silent mistakes in FlowSchemas, priority levels and TenantLanes.
  language: python
  entry: tenantlane lint
  # Objects are judged together, so the hook reads whole folders. Override args with your own.
  args: [.]
  pass_filenames: false
  files: \.(ya?ml|json)$
