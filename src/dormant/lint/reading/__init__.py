"""Files and modules: finding, decoding and parsing them."""
