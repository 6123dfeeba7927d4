import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MutableCallSite;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;

/**
 * Runs numbered copies of one class, so that code of the same shape takes the place of what is
 * freed. even() runs only those with even numbers. Arguments: seconds, Job100000.class, and how.
 */
public class Churn extends ClassLoader {
    public static volatile long sink;
    static final MutableCallSite SITE = new MutableCallSite(MethodHandles.constant(long.class, 0));
    static final MethodHandle CONSTANT = SITE.dynamicInvoker();
    static boolean deoptimizes;
    static long calls;

    /** A new target deoptimizes the callers, while they are on the stack. */
    public static long shared() {
        if (deoptimizes && ++calls % 3000 == 0) {
            SITE.setTarget(MethodHandles.constant(long.class, calls));
            for (int i = 0; i < 300000; i++) {
                sink += i;
            }
        }
        try {
            return (long) CONSTANT.invokeExact();
        } catch (Throwable e) {
            throw new AssertionError(e);
        }
    }

    static void even(Runnable job) {
        for (int i = 0; i < 2000; i++) {
            job.run();
        }
    }

    static void odd(Runnable job) {
        for (int i = 0; i < 2000; i++) {
            job.run();
        }
    }

    Runnable copy(String model, int number) throws Exception {
        byte[] bytes = model.replace("Job100000", "Job" + number)
                           .getBytes(StandardCharsets.ISO_8859_1);
        return (Runnable) defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
    }

    public static void main(String[] arguments) throws Exception {
        String model =
            new String(Files.readAllBytes(Paths.get(arguments[1])), StandardCharsets.ISO_8859_1);
        deoptimizes = arguments[2].equals("deoptimize");
        List<Runnable> kept = new ArrayList<>();
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        for (int number = 100001; System.nanoTime() < end || number < 100200; number++) {
            Runnable job = new Churn().copy(model, number);
            if (number % 2 == 0) {
                even(job);
            } else {
                odd(job);
            }
            if (!arguments[2].equals("unload")) {
                kept.add(job);
            } else if (number % 7 == 0) {
                System.gc();
            }
        }
        System.out.println("done");
        System.in.read();
    }
}
