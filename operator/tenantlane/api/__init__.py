"""The custom resources' models and statuses, and the CRDs generated from them. No I/O."""
