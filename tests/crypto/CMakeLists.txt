scoria_test(crypto SOURCES crypto_test.cpp LIBRARIES scoria_crypto)
