"""NVIDIA's FastConformer with a transducer head: Parakeet and Nemotron."""
