# Session-based recommendation on the splits of GCE-GNN (Wang et al., 2020,
# github.com/CCIIPLab/GCE-GNN). Every prefix of a test session is a query.
# docs/datasets.md says where to get the files.
data:
  - name: Diginetica
    path: ../data/sessions/diginetica-train.txt.gz
    layout: sequences
    split: {kind: predefined, test: ../data/sessions/diginetica-test.txt.gz}
  - name: Tmall
    path: ../data/sessions/tmall-train.txt.gz
    layout: sequences
    split: {kind: predefined, test: ../data/sessions/tmall-test.txt.gz}
ranking: {queries: per-event, repeats: true, k: 20}
models:
  - popular
  - repeat
  - item-knn
  - markov
  - auto-rank
