import java.util.concurrent.CountDownLatch;

/** With a number: sleeps for so many seconds. Without: two threads deadlock. */
public class Blocked {
    static final Object first = new Object(), second = new Object();
    static final CountDownLatch both = new CountDownLatch(2);

    static void knownWait(double seconds) throws InterruptedException {
        Thread.sleep((long) (seconds * 1000));
    }

    static void transfer(Object from, Object to) {
        synchronized (from) {
            both.countDown();
            while (both.getCount() > 0)
                Thread.yield();
            synchronized (to) {
                System.out.println("no deadlock");
            }
        }
    }

    static void pay() {
        transfer(first, second);
    }

    static void refund() {
        transfer(second, first);
    }

    public static void main(String[] arguments) throws InterruptedException {
        if (arguments.length > 0) {
            knownWait(Double.parseDouble(arguments[0]));
            return;
        }
        new Thread(Blocked::pay).start();
        new Thread(Blocked::refund).start();
    }
}
