-- Everything that a script can reach. All its tables are frozen, so no state outlives a script.
-- This chunk returns the globals of all scripts, and the functions that the server calls.
local call, protected_call, sha1hex, log, note_seed, bit, cjson = ...
local freeze, frame_info, randomseed = table.freeze, debug.info, math.randomseed

local function pick(from, names)
    local picked = {}
    for name in string.gmatch(names, "%S+") do
        picked[name] = assert(from[name], name)
    end
    return picked
end

-- The time limit is checked while Lua code runs or a pattern backtracks, but not while a search
-- scans its text or a sort compares natively. So searches are bounded, and sorts compare in Lua.
local text = pick(string, "byte char find format gmatch gsub len lower match rep reverse sub upper")
for _, name in { "find", "gmatch", "gsub", "match" } do
    local search = text[name]
    text[name] = function(subject, pattern, ...)
        if type(subject) == "string" and type(pattern) == "string" and #subject * #pattern > 2 ^ 30 then
            error("the pattern is too long for a string of this length", 2)
        end
        return search(subject, pattern, ...)
    end
end
getmetatable("").__index = freeze(text)
freeze(getmetatable(""))

local tables = pick(table, "concat getn insert maxn remove")
local function ascending(left, right)
    return left < right
end
function tables.sort(list, before)
    table.sort(list, function(left, right)
        return (before or ascending)(left, right)
    end)
end

local function is_error(value)
    return type(value) == "table" and type(rawget(value, "err")) == "string"
end

local redis = { sha1hex = sha1hex, log = log, LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3 }
redis.call, redis.pcall = call, protected_call

local function misuse()
    return { err = "ERR wrong number or type of arguments" }
end

function redis.status_reply(status)
    return if type(status) == "string" then { ok = status } else misuse()
end

function redis.error_reply(message)
    if type(message) ~= "string" then
        return misuse()
    end
    message = string.gsub(message, "^%-", "")
    return { err = if string.find(message, " ", 1, true) then message else "ERR " .. message }
end

-- Older scripts call this to have their effects replicated, which is the only mode here.
function redis.replicate_commands()
    return true
end

local base = pick(_G, "assert error getmetatable ipairs next pairs rawequal rawget rawset select setmetatable tonumber tostring type unpack xpcall")
base._VERSION, base.string, base.table, base.redis = "Lua 5.1", text, freeze(tables), freeze(redis)
base.bit, base.cjson = freeze(bit), freeze(cjson)
base.math = pick(math, "abs acos asin atan atan2 ceil cos cosh deg exp floor fmod frexp huge ldexp log log10 max min modf pi pow rad random sin sinh sqrt tan tanh")
function base.math.randomseed(...)
    note_seed()
    randomseed(...)
end
freeze(base.math)

-- As in Redis, pcall returns a command's error as a string instead of a table.
local function with_text(succeeded, ...)
    if not succeeded and is_error((...)) then
        return false, rawget((...), "err")
    end
    return succeeded, ...
end
function base.pcall(...)
    return with_text(pcall(...))
end

setmetatable(base, freeze({
    __index = function(_, name)
        error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
    end,
}))
base._G = base

local failed_line
local function find_failed_line()
    for level = 3, 34 do
        local source, line = frame_info(level, "sl")
        if source == "user_script" then
            failed_line = line
            break
        end
    end
end

-- Sees a script's error while the script is still on the call stack. The script may have left no
-- memory for finding the line, and that must not replace its error.
local function locate(problem)
    pcall(find_failed_line)
    return problem
end

-- Returns the line at which a script has failed, and its error as a table or a string.
local function describe(problem)
    local line = failed_line or 1
    failed_line = nil
    -- An error from sha1hex or log is mlua's, whose text ends in a traceback.
    if type(problem) == "userdata" then
        local cause = string.match(tostring(problem), "^[^\n]*")
        problem = if string.find(cause, "memory error") then "not enough memory" else cause
    end
    return line, if type(problem) == "table" then problem else tostring(problem)
end

return freeze(base), locate, describe, randomseed
