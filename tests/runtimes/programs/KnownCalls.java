import java.security.MessageDigest;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongUnaryOperator;

/** Arguments: seconds, the JNI library, and works. Each line that calls says what it calls. */
public class KnownCalls {
    static volatile long sink;
    static final byte[] BYTES = new byte[1 << 16];
    static final Shape[] SHAPES = {new Circle(), new Square(), new Star()};

    interface Shape {
        long area(long n);
    }

    static class Circle implements Shape {
        public long area(long n) {
            return n * 3 + sink;
        }
    }

    static class Square implements Shape {
        public long area(long n) {
            return n * n + sink;
        }
    }

    static class Star implements Shape {
        public long area(long n) {
            return leaf(n); // calls leaf
        }
    }

    static long leaf(long n) {
        for (long i = 0; i < 20; i++) {
            n = n * 31 + sink;
        }
        return n;
    }

    static long größe(long n) {
        return leaf(n) + 1; // calls leaf
    }

    static long plain(long n) {
        return größe(n) + 1; // calls größe
    }

    static long dispatch(long n) {
        for (int i = 0; i < 9; i++) {
            n += SHAPES[i % 3].area(n); // calls area
        }
        return n;
    }

    static long lambdas(long n) {
        LongUnaryOperator operator = x -> leaf(x); // calls leaf
        return operator.applyAsLong(n); // calls lambda$lambdas$0
    }

    static long thrower(long n) {
        throw new IllegalStateException();
    }

    static long exceptions(long n) {
        try {
            return thrower(n); // calls thrower
        } catch (IllegalStateException e) {
            return leaf(n); // calls leaf
        }
    }

    static long stubs(long n) throws Exception {
        System.arraycopy(BYTES, 1, BYTES, 0, 9999);
        return MessageDigest.getInstance("SHA-256").digest(new byte[512])[0] + (long) Math.log(n);
    }

    static String text = "a needle in the middle of a haystack, which has many needles", word = "needles";
    static String twin = text + ".";
    static char[] letters = text.toCharArray();

    static long strings(long n) {
        for (int i = 0; i < 99; i++) {
            n += text.indexOf(word) + text.compareTo(twin) + new String(letters).length() + sink;
        }
        return n;
    }

    static native long inC(long n);

    static long upcall(long n) {
        return leaf(n); // calls leaf
    }

    static long jni(long n) {
        return inC(n); // calls inC
    }

    static long manyArguments(long a, long b, long c, long d, long e, long f, long g, int depth) {
        return depth == 0 ? leaf(a) // calls leaf
                          : manyArguments(b, c, d, e, f, g, a, depth - 1); // calls manyArguments
    }

    static long once(String work, long n) throws Exception {
        switch (work) {
        case "plain":
            return plain(n); // calls plain
        case "dispatch":
            return dispatch(n); // calls dispatch
        case "lambdas":
            return lambdas(n); // calls lambdas
        case "exceptions":
            return exceptions(n); // calls exceptions
        case "stubs":
            return stubs(n); // calls stubs
        case "strings":
            return strings(n); // calls strings
        case "jni":
            return jni(n); // calls jni
        default:
            return manyArguments(n, 1, 2, 3, 4, 5, 6, 5); // calls manyArguments
        }
    }

    static Void repeat(String work) throws Exception {
        for (long end = System.nanoTime() + 10_000_000; System.nanoTime() < end;) {
            for (int i = 1; i < 50; i++) {
                sink = once(work, i); // calls once
            }
        }
        return null;
    }

    static Void inVirtualThread() throws Exception {
        repeat("plain"); // calls repeat
        Thread.yield();
        return repeat("lambdas"); // calls repeat
    }

    static void virtual() throws Exception {
        ExecutorService threads = (ExecutorService) Executors.class
            .getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        threads.submit(KnownCalls::inVirtualThread).get();
    }

    static class Worker extends Thread {
        public void run() {
            for (long end = System.nanoTime() + 50_000_000; System.nanoTime() < end;) {
                sink = plain(sink); // calls plain
            }
            LockSupport.park();
        }
    }

    static void named(String name) throws Exception {
        Thread worker = new Worker();
        worker.setName(name);
        worker.setDaemon(true);
        worker.start();
        worker.join(50);
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[1]);
        long rounds = (long) (Double.parseDouble(arguments[0]) * 100);
        for (long round = 0; round < rounds; round++) {
            String work = arguments[2 + (int) (round % (arguments.length - 2))];
            if (work.equals("virtual")) {
                virtual(); // calls virtual
            } else if (work.equals("thread")) {
                named("connection-pool-" + (round % 2 == 0 ? "größe-0" : "函数-1")); // calls named
            } else {
                repeat(work); // calls repeat
            }
        }
        System.out.println("done");
        System.in.read();
    }
}
