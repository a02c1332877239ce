"""Audio and video files: demuxing, decoding and tags."""
