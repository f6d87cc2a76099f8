<?php
// phpredis's cluster client, as a worker of test_cluster_clients.py: cluster_client.php NAME PORT...
const KEY_COUNT = 16;

// An error reply comes back as false, which must not be taken for "absent".
function call(RedisCluster $cluster, string $command, string $key, int $item): int
{
    $reply = $cluster->rawCommand($key, $command, $key, $item);
    return $reply === false ? throw new RedisClusterException((string) $cluster->getLastError()) : $reply;
}

$seeds = array_map(fn ($port) => "127.0.0.1:$port", array_slice($argv, 2));
for ($item = 0; ; $item++) {
    usleep(50_000);
    try {
        $cluster ??= new RedisCluster(null, $seeds);
        for ($number = 0; $number < KEY_COUNT; $number++) {
            $key = "$argv[1]:$number";
            call($cluster, 'BF.ADD', $key, $item);
            echo call($cluster, 'BF.EXISTS', $key, $item) ? 'added' : 'denied', " $key $item\n";
        }
    } catch (RedisClusterException $error) {
        echo "error {$error->getMessage()}\n";
        // rawCommand follows no MOVED and never reads the slots again, but a new client does.
        $cluster = null;
        usleep(100_000);
    }
}
