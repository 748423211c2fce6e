# Every model that only ranks. Name the data with --data.
models: [popular, rp3beta, ials, ease, auto-rank]
