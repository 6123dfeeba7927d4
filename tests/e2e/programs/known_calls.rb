# Calls whose backtraces are known: see tests/runtimes/backtraces.py.
def note
  frames = caller_locations(1).reverse.map do |place|
    is_own = place.path == __FILE__ && !place.label.match?(BUILT_IN)
    "#{place.label}|#{is_own ? place.lineno : 0}"
  end
  puts frames.join("\t")
end
BUILT_IN = /(\A|[#.])(each|times|sort_by|new|catch|eval|loop|require)\z/

def leaf(count = 60)
  note if $is_noting
  count -= 1 while count > 0
  count
end

def plain
  leaf
  leaf
end

def through_c
  [1].sort_by do
    leaf(200)
  end
end

module Shapes
  class Größe
    def self.measure
      leaf
    end

    def 函数
      1.times { [1].each { leaf(200) } }
    end
  end
end

def objects
  Shapes::Größe.measure
  SIZE.函数
end
SIZE = Shapes::Größe.new

def exceptions
  catch(:out) do
    leaf(300)
    throw :out
  end
end

# Its last call is far into its table of lines.
eval("def long(x = 0)\n#{"x += 1 if x > 5\n" * 150}leaf(900)\nend", nil, __FILE__, 1000)

def evaluated_in_a_binding
  context = binding
  context.local_variable_set(:count, 9000)
  eval("leaf(count)", context, __FILE__, __LINE__)
end

def fibers
  $fiber ||= Fiber.new do
    Fiber.yield while leaf(300)
  end
  $fiber.resume
  leaf(300)
end

def threads
  [Thread.new { leaf(50_000) }, Thread.new { leaf(50_000) }].each(&:join)
  leaf(50_000)
end

def descend(levels)
  return leaf(200_000) if levels == 0
  [1].each { descend(levels - 1) }
end

def recursion
  descend(ENV["LEVELS"].to_i)
end

def now = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

seconds = ARGV.shift.to_f / ARGV.size
until ARGV.empty?
  work, stop, round = ARGV.shift.to_sym, now + seconds, 0
  while round % 16 != 15 || now < stop
    $is_noting = round == 0
    send(work)
    round += 1
  end
end
