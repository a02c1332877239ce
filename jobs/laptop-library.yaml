# A personal library: similar songs, duplicates, covers and clip identification.
#
#   msdmine run jobs/laptop-library.yaml
#   msdmine serve -c ~/music.msdmine
#
# Run it again after adding music: only new and changed files are read.
version: 1
collection: ${COLLECTION:-~/music.msdmine}
steps:
  - ingest:
      sources: ["${MUSIC:-~/Music}"]
      exclude: [Podcasts, Audiobooks]
      with: [fingerprints]       # for `identify`; avoids a second decoding
  - index: {}
  - index: {for: fingerprints}
  - index: {for: duplicates}
  - index: {for: covers}
  - cluster: {}
  - gc: {keep: 3}
