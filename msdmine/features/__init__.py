"""Audio features: spectra, MFCCs, chroma, beats and track descriptors. Arrays in, arrays out."""
