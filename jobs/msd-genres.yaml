# Genre classifiers, similar songs and clusters for the Million Song Dataset.
#
#   MSD=s3://bucket/msd GENRES=$PWD/msd_tagtraum_cd2.cls COLLECTION=s3://bucket/mined \
#       msdmine run jobs/msd-genres.yaml --scheduler tls://scheduler:8786
#
# To try it on a sample first, add: --set ingest.limit=1000
version: 1
collection: ${COLLECTION}
steps:
  - ingest:
      sources: ["${MSD}"]        # the data directory, or the subset's .tar.gz
  - attach:
      files: ["${GENRES}"]       # a tagtraum or MAGD list, or any table of track_id and genre
  - train:                       # stores genre_predicted and genre_confidence
      label: genre
  - train:                       # a baseline: one Gaussian mixture per genre
      label: genre
      method: gmm
      components: 64
      name: gmm
  - codebook: {words: 512}
  - index: {}
  - cluster: {}
