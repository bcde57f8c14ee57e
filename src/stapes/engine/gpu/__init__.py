"""The executor that runs encoders on a GPU, through wgpu: Vulkan, Metal or DirectX 12."""
