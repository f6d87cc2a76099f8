# Prints what a batch, a check, a transaction and BF.INFO give. test_tools.py compares it.
require "json"
require "redis"

redis = Redis.new(port: ARGV[0].to_i, password: "secret", db: 2)
redis.call("BF.RESERVE", "f", 0.001, 1000)
puts redis.call("BF.MADD", "f", "a", "b", "a").to_json
puts redis.pipelined { |pipeline| %w[a c].each { |item| pipeline.call("BF.EXISTS", "f", item) } }.to_json
puts redis.multi { |multi| [multi.call("BF.ADD", "f", "c"), multi.call("EXPIRE", "f", 100)] }.to_json
puts redis.call("BF.INFO", "f").each_slice(2).to_h.fetch("Capacity")
