/** What Churn makes copies of. */
public class Job100000 implements Runnable {
    public void run() {
        for (int i = 0; i < 20; i++) {
            Churn.sink += i;
        }
        Churn.sink += Churn.shared();
    }
}
