# Threads that wait for ever, each in another way.
def stuck(mutex) = mutex.synchronize {}
def consumer = Queue.new.pop
def notified(mutex) = mutex.synchronize { ConditionVariable.new.wait(mutex) }
def joiner(thread) = thread.join

held = Mutex.new.lock
first = Thread.new { stuck(held) }
Thread.new { consumer }
Thread.new { notified(Mutex.new) }
Thread.new { joiner(first) }
sleep 1000
