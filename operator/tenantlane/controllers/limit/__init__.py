"""The limit controller: moves the borrowing limits of lanes with the latency of the API servers."""
