%% Spends the given milliseconds of CPU time on all kinds of work at once. Each line lists what it
%% calls, but for the loops' tail calls.
-module(known_calls).
-export([main/1]).

leaf(0, Sum) -> Sum;
leaf(N, Sum) -> leaf(N - 1, (Sum * 3 + N) band 65535).

%% It leaves return addresses below the stack pointer, where the next frame is made.
recurse(N) when N < 2 -> leaf(1, N) + 1; % calls leaf
recurse(N) -> recurse(N - 1) + recurse(N - 2). % calls recurse

plain(N) -> recurse(N) + 1. % calls recurse

compare(A, B) -> leaf(20, A) =< leaf(20, B). % calls leaf

through_library(N) -> length(lists:sort(fun compare/2, lists:seq(1, N))). % calls compare

same(A, B) -> A =:= B.

short_c_call(N) -> [same(lists:seq(1, N), lists:seq(1, N))]. % calls same

bif(N) -> [erlang:phash2(binary:copy(<<"text">>, 100 * N))].

choose(N) ->
    case N rem 6 of
        0 -> a; 1 -> b; 2 -> c; 3 -> d; 4 -> throw(N);
        _ -> [leaf(100, N), N] % calls leaf
    end.

exceptions(0) -> 0;
exceptions(N) ->
    Value = try choose(N) % calls choose
            catch throw:Thrown -> leaf(100, Thrown) * Thrown + N % calls leaf
            end,
    [Value | exceptions(N - 1)]. % calls exceptions

garbage(N) -> [maps:from_list(lists:zip(lists:seq(1, 50 * N), lists:seq(1, 50 * N)))].

repeat(Work, End) ->
    Work(20), % calls plain through_library short_c_call bif exceptions garbage
    case element(1, statistics(runtime)) < End of
        true -> repeat(Work, End);
        false -> ok
    end.

work(Work, Milliseconds) ->
    [repeat(Work, element(1, statistics(runtime)) + Milliseconds)]. % calls repeat

main([Text]) ->
    Works = [fun plain/1, fun through_library/1, fun short_c_call/1, fun bif/1, fun exceptions/1,
             fun garbage/1],
    Monitors = [spawn_monitor(fun() -> [work(Work, list_to_integer(Text))] end) % calls work
                || Work <- Works],
    [receive {'DOWN', Monitor, _, _, normal} -> ok end || {_, Monitor} <- Monitors],
    io:format("done~n"),
    io:get_line(""),
    halt().
