<?php
// Prints what a batch, a check, a transaction and BF.INFO give. test_tools.py compares it.
function connect(int $port): Redis
{
    $redis = new Redis();
    $redis->pconnect('127.0.0.1', $port);
    $redis->auth('secret');
    $redis->select(2);
    return $redis;
}

function show(array $answers): void
{
    echo json_encode(array_map('intval', $answers)), "\n";
}

$redis = connect((int) $argv[1]);
$redis->rawCommand('BF.RESERVE', 'f', 0.001, 1000);
show($redis->rawCommand('BF.MADD', 'f', 'a', 'b', 'a'));
// A persistent connection is checked with ECHO when it is used again.
unset($redis);
$redis = connect((int) $argv[1]);
show($redis->pipeline()->rawCommand('BF.EXISTS', 'f', 'a')->rawCommand('BF.EXISTS', 'f', 'c')->exec());
show($redis->multi()->rawCommand('BF.ADD', 'f', 'c')->expire('f', 100)->exec());
echo $redis->rawCommand('BF.INFO', 'f')[1], "\n";
