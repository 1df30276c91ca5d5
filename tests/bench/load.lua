-- For wrk: posts each line of a file in turn, and counts the answers that hold a given text.
-- Arguments: the file, the text, the status, milliseconds between one connection's requests, and a
-- file for tokens.

local threads, requests, turn = {}, {}, 0
local wanted, wanted_status, tokens
correct = 0

function setup(thread) table.insert(threads, thread) end

function init(args)
  for body in io.lines(args[1]) do table.insert(requests, wrk.format("POST", nil, nil, body)) end
  -- Each collection would walk all those requests again.
  collectgarbage("stop")
  wanted, wanted_status, tokens = args[2], tonumber(args[3]), args[5] and io.open(args[5], "w")
  if tokens then tokens:setvbuf("line") end
  local pause = tonumber(args[4])
  if pause > 0 then delay = function() return pause end end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  if status == wanted_status and body:find(wanted, 1, true) then correct = correct + 1 end
  if tokens then tokens:write(body:match('"token":"([^"]+)') .. "\n") end
end

function done(summary, latency)
  print(threads[1]:get("correct"), summary.requests, summary.duration, latency:percentile(99))
end
