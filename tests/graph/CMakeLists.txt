scoria_test(graph SOURCES graph_test.cpp ../backend/conformance/seeded_weights.cpp LIBRARIES scoria_graph)
