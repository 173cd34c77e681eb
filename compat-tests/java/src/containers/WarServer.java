import java.io.File;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** Deploys a WAR in Tomcat, with no port open, and runs the class Application in it: WarServer WAR NAME_SERVER. */
public final class WarServer {
    private WarServer() {}

    public static void main(String[] args) throws Exception {
        new File("tomcat/webapps").mkdirs();
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir("tomcat");
        tomcat.setAddDefaultWebXmlToWebapp(false);
        Context context = tomcat.addWebapp("", new File(args[0]).getAbsolutePath());
        tomcat.start();

        ClassLoader loader = context.getLoader().getClassLoader();
        Thread.currentThread().setContextClassLoader(loader);
        loader.loadClass("Application").getMethod("main", String[].class).invoke(null, (Object) new String[] {args[1]});
    }
}
