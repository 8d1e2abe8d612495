import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Queue;
import java.util.StringJoiner;
import org.postgresql.PGConnection;
import org.postgresql.PGNotification;

/** One connection of pgjdbc, steered by the tests in this folder. */
class WithPgjdbc {
  public static void main(String[] arguments) throws IOException, SQLException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    Queue<PGNotification> heard = new ArrayDeque<>();

    try (Connection connection = DriverManager.getConnection("jdbc:" + arguments[0])) {
      PGConnection postgres = connection.unwrap(PGConnection.class);
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        String[] words = line.split("\t");
        String answer = "ok";
        if (words[0].equals("listen")) {
          run(connection, "LISTEN " + postgres.escapeIdentifier(words[1]));
        } else if (words[0].equals("run")) {
          run(connection, words[1], Arrays.copyOfRange(words, 2, words.length));
        } else if (words[0].equals("get")) {
          answer = get(connection, words[1]);
        } else if (words[0].equals("warning")) {
          answer = String.valueOf(connection.getWarnings());
          connection.clearWarnings();
        } else if (words[0].equals("wait")) {
          while (heard.isEmpty()) {
            heard.addAll(Arrays.asList(postgres.getNotifications(0)));
          }
          PGNotification next = heard.remove();
          answer = next.getPID() + "\t" + next.getName() + "\t" + next.getParameter();
        }
        output.println(answer);
      }
    }
  }

  private static String get(Connection connection, String sql) throws SQLException {
    var values = new StringJoiner("\t");
    try (PreparedStatement statement = connection.prepareStatement(sql);
         ResultSet rows = statement.executeQuery()) {
      while (rows.next()) {
        values.add(rows.getString(1));
      }
    }
    return values.toString();
  }

  private static void run(Connection connection, String sql, String... values) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      for (int i = 0; i < values.length; i++) {
        statement.setString(i + 1, values[i]);
      }
      statement.execute();
    }
  }
}
