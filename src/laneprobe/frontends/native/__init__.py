"""What HIP and CUDA programs share: the channel to a helper process, preloading, and the program's memory."""
