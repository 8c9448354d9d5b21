"""The live back end of a program in any language, which is seen only through HTTP and the Redis proxy."""
