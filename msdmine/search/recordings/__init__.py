"""Audio fingerprinting: identification of noisy clips, and detection of duplicate recordings."""
